"""`compare`, from runs to tables."""

import csv
import json
import shutil

import numpy as np
import pytest

from layouts import write_fush2
from scans import PATIENT, REPOSITORY, TINY, edit_json, run_main
from tomo_jax.evaluation.matches import Matches
from tomo_jax.evaluation.precision import average_precision
from tomo_jax.experiments.summary import Outcome, summarise
from tomo_jax.reporting.tables import Table, as_latex, as_markdown
from tomo_jax.runtime.files import write_arrays
from tomo_jax.runtime.run_folder import RunFolder
from tomo_jax.training.run import Run
from tomo_jax.training.step import Trainer

ANY_METHOD = {"method": None}


def found_in(count, classes=("a",), images=20):
    """One box of each class an image, found in the first `count` images."""
    shape = count, len(classes)
    owners, labels = (axis.ravel() for axis in np.indices(shape))
    truth, hits = np.ones((images, len(classes)), int), np.ones((len(owners), 10), bool)
    matches = Matches(truth, np.arange(images), owners, labels, hits)
    return Outcome(average_precision(matches, classes), None, matches)


def compare(workdir, *arguments):
    return run_main("compare", *arguments, f"--workdir={workdir}")


def document_in(workdir):
    return json.loads((workdir / "compare.json").read_text())


@pytest.fixture
def untrained(monkeypatch):
    """Replaces training with scores that depend on the method and the seed."""

    def train(run):
        count = {"source_only": 8, "oracle": 18}.get(run.config.method, 14) + run.config.seed
        scores, _, matches = found_in(count, run.task.classes)
        for split in ("val", "test"):
            write_arrays(run.folder.matches(f"target_{split}"), matches)
        both = {"source": None, "target": scores}
        return both | {"val": both}

    monkeypatch.setattr(Run, "train", train)


def flags(keys):
    return [f"--config.{key}={value}" for key, value in (TINY | keys).items()]


def test_means_spreads_gap_and_interval():
    counts = {"x": (13, 15), "source_only": (9, 11), "oracle": (18, 18)}
    summary = summarise({name: [*map(found_in, seeds)] for name, seeds in counts.items()})
    row = summary["methods"]["x"]
    assert row["ap50"] == {"mean": 70, "std": pytest.approx(50**0.5), "values": [65, 75]}
    assert row["gap_closed"]["ap50"] == 50 and row["gain"]["ap50"] == 20
    assert 0 < row["gain"]["interval"][0] < 20 < row["gain"]["interval"][1] < 45
    low, high = row["gain"]["ap_interval"]
    assert 0 < low < row["gain"]["ap"] == pytest.approx(20, abs=0.3) and 20 < high < 45
    no_gap = summarise({name: [found_in(9)] for name in counts})
    assert no_gap["methods"]["x"]["gap_closed"]["ap50"] is None


def test_published_figures_stand_beside_the_papers_data_alone(untrained, scans, tmp_path):
    heart = ["--config=heart", *flags({"data.root": write_fush2(tmp_path / "data")})]
    assert compare(tmp_path / "main", *heart, "--study=main", "--seeds=2") == 0
    text = " ".join((tmp_path / "main/compare.md").read_text().split())
    assert "| tomo | 72.5 ± 3.5 | 72.7 ± 0.0 | 71.33 |" in text and "| 60% | +30.0 (" in text
    assert "c2→c1" in text and "| CMT, published | 79.89 | 91.51 |" in text
    assert (
        "chooses the checkpoint" in text
        and "40 labelled images" in text
        and "train.steps=20" in text
    )
    assert "among those adapted on" in text and str(tmp_path) not in text
    rows = list(csv.DictReader((tmp_path / "main/compare.csv").open()))
    assert [row["published mean"] for row in rows] == [
        "43.9",
        "71.33",
        "73.66",
        "75.23",
        "88.71",
        "84.78",
    ]
    assert r"tomo & 72.5 $\pm$ 3.5" in (tmp_path / "main/compare.tex").read_text()

    for name, arguments in {
        "val": [*heart, "--split=val"],
        "own": scans.train_arguments(ANY_METHOD),
        "other classes": [*heart, "--config.data.class_map=SP:"],
    }.items():
        assert compare(tmp_path / name, *arguments, "--study=main", "--seeds=1") == 0
        assert "ublished" not in (tmp_path / name / "compare.md").read_text()


def test_another_methods_architectures_are_not_the_papers(untrained, tmp_path):
    heart = flags({"data.root": write_fush2(tmp_path / "data"), "method": "m3"})
    assert compare(tmp_path, "--config=heart", *heart, "--study=architectures", "--seeds=1") == 0
    (direction,) = document_in(tmp_path)["directions"]
    assert len(direction["methods"]) == 8 and direction["published"] is None


def test_a_later_methods_mistake_is_found_before_any_training(scans, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(Run, "train", lambda _: pytest.fail("trained"))
    own = {"a": {"model.weights": "nowhere"}, "b": {"data.class_map": "cyst:"}}
    methods = f"def get_methods(): return {own}"
    (tmp_path / "mine.py").write_text((REPOSITORY / "configs/custom.py").read_text() + methods)
    arguments = f"--config={tmp_path / 'mine.py'}", f"--config.data.source={scans.source}"
    for method, message in (("a", "no such file: nowhere"), ("b", "differ in data.class_map")):
        assert compare(tmp_path, *arguments, f"--methods=source_only,{method}") == 1
        assert message in capsys.readouterr().err


def test_new_runs_are_not_compared_with_an_earlier_detector(untrained, scans, tmp_path, capsys):
    shutil.copytree(REPOSITORY / "tests/formats/2", tmp_path / "runs/source-target/tomo/0")
    arguments = scans.train_arguments(ANY_METHOD | {"train.steps": 4})
    assert compare(tmp_path, *arguments, "--methods=tomo,source_only", "--seeds=1") == 1
    assert "another release's detector" in capsys.readouterr().err
    assert compare(tmp_path, *arguments, "--methods=tomo", "--seeds=1") == 0


def test_the_sweep_is_also_a_grid(untrained, tmp_path):
    heart = ["--config=heart", *flags({"data.root": write_fush2(tmp_path / "data")})]
    assert compare(tmp_path, *heart, "--study=weights", "--seeds=1") == 0
    text = " ".join((tmp_path / "compare.md").read_text().split())
    assert "| α = 0.1 | 72.7 (published 68.34) | 72.7 (published 71.08) |" in text


def test_users_text_stays_text():
    tables = [Table("t", ["a|b\nc", "50% $x_1$"], [["<b>*x*</b> _y_ a_b", r"\input{x} & ~"]])]
    markdown, latex = as_markdown(tables, ["[x](y)"]), as_latex(tables, ["#1"])
    assert r"| a\|b c " in markdown and r"\<b\>\*x\*\</b\> \_y\_ a_b" in markdown
    assert r"- \[x\](y)" in markdown
    assert r"50\% \$x\_1\$" in latex and r"\textbackslash{}input\{x\} \& \textasciitilde{}" in latex


@pytest.mark.parametrize(
    ("arguments", "gone", "message"),
    [
        (["--methods=tomo"], "test.json", "no labelled test split"),
        (["--methods=tomo,oracle"], "train.json", "no labelled train images"),
        (["--study=ablation"], "train.json", "no labelled train images"),
        (["--methods=tomo", "--config.train.stop_after=2"], "val.json", "stop_after"),
    ],
)
def test_what_cannot_finish_is_refused_before_any_training(
    scans, tmp_path, capsys, monkeypatch, arguments, gone, message
):
    monkeypatch.setattr(Run, "train", lambda _: pytest.fail("trained"))
    (scans.target / gone).unlink()
    assert compare(tmp_path / "out", *scans.train_arguments(ANY_METHOD), *arguments) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_runs_that_other_devices_gave_another_batch_are_not_paired(scans, tmp_path, capsys):
    settings = {k: v for k, v in scans.settings(ANY_METHOD).items() if k != "train.batch_size"}
    folder = RunFolder(tmp_path / "runs/source-target/tomo/0")
    run = Run.prepare(settings | {"method": "tomo"}, folder)
    run.description["config"]["train.batch_size"] = 16
    folder.write_description(run.description)
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    assert compare(tmp_path, "--config=custom", *flags, "--methods=tomo") == 1
    assert "batches of 16 and 8" in capsys.readouterr().err


@pytest.mark.slow
def test_a_comparison_resumes_and_keeps_names_private(scans, tmp_path, monkeypatch, capsys):
    workdir = tmp_path / "out"
    arguments = [
        *scans.train_arguments(ANY_METHOD | {"train.steps": 4, "train.figures": True}),
        "--seeds=1",
    ]
    assert compare(workdir, *arguments, "--methods=oracle,source_only", "--part=2/2") == 0
    assert [p.name for p in (*workdir.iterdir(), *workdir.glob("runs/*/*"))] == [
        "runs",
        "source_only",
    ]
    first = workdir / "runs/source-target/source_only/0/results.json"
    written = first.stat().st_mtime_ns
    assert compare(workdir, *arguments, "--methods=source_only,oracle") == 0
    assert first.stat().st_mtime_ns == written
    row = document_in(workdir)["directions"][0]["methods"]["source_only"]
    assert row["ap50"]["values"] == [json.loads(first.read_text())["target"]["ap50"]]
    assert (workdir / "private/figures/detections-source-target.png").exists()
    assert "oracle, by class" in (workdir / "figures/embedding-source-target.svg").read_text()
    public, private = ((workdir / folder / "report.html").read_text() for folder in ("", "private"))
    assert (
        f"{row['ap50']['mean']:.1f}" in public
        and "image/png" in private
        and "image/png" not in public
    )
    for path in workdir.rglob("*"):
        if path.is_file() and "private" not in path.relative_to(workdir).parts:
            assert PATIENT not in str(path) and PATIENT.encode() not in path.read_bytes(), path

    monkeypatch.setattr(Trainer, "sharded_step", lambda *_: pytest.fail("trained again"))
    assert compare(workdir, *arguments, "--methods=oracle,source_only", "--split=val") == 0
    assert document_in(workdir)["directions"][0]["images"] == 3
    edit_json(scans.source / "train.json", lambda d: d["annotations"].pop())
    assert compare(workdir, *arguments, "--methods=source_only") == 1
    assert "holds a different run" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_cost_study_counts_what_each_part_adds(scans, tmp_path):
    assert compare(tmp_path, *scans.train_arguments(ANY_METHOD), "--study=cost") == 0
    rows = document_in(tmp_path)["directions"][0]["methods"]
    for key in ("parameters", "flops"):
        plain, tkt, both, tomo = (row[key] for row in rows.values())
        assert 11e6 < plain < tkt < both == tomo
    assert all(row["step_seconds"] > 0 for row in rows.values())
