"""The tutorial's commands, on a hospital's files that name a patient in tags and paths."""

import base64
import html.parser
import json
import re
import shlex

import numpy as np
import pytest

import hospital
import tomo_jax
from scans import PATIENT, REPOSITORY, TINY, draw_scan, run_main, weights_of

HOSTILE = "=<script>$a_b$|</svg>"


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.urls, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    folder, rng, images = tmp_path_factory.mktemp(PATIENT), np.random.default_rng(0), {}
    for index in range(10):
        image, boxes = draw_scan(rng, 90)
        images[name := f"images/{PATIENT} {index}.dcm"] = image.shape, boxes
        tags = {
            "PatientName": PATIENT,
            "PatientID": f"{PATIENT}{index}",
            "SeriesDescription": PATIENT,
        }
        hospital.save_dicom(folder / "labelled" / name, image, **tags)
    hospital.write_voc(folder / "labelled", images)
    loop = np.stack([draw_scan(rng, 140)[0] for _ in range(6)])
    hospital.save_dicom(folder / f"new_scanner/{PATIENT}/IM1", loop, **tags)
    hospital.save_video(folder / f"third_scanner/{PATIENT}.mp4", loop)

    text = (REPOSITORY / "docs/tutorial.md").read_text().replace("\\\n", "")
    keys = TINY | {"data.class_map": f"cyst:{HOSTILE}", "data.patient_pattern": rf"{PATIENT} (\d)"}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for _, *words in map(shlex.split, re.findall(r"```sh\n(.*)\n```", text)):
            is_warm = any("weights" in word for word in words)
            more = keys | ({"train.learning_rate": 1e-7} if is_warm else {"train.figures": True})
            flags = [f"--config.{k}={v}" for k, v in more.items()] * ("--config=custom" in words)
            verb = [] if words[0].startswith("--") else [words.pop(0)]
            assert run_main(*verb, *flags, *words) == 0
    return folder


pytestmark = pytest.mark.slow


def test_the_files_that_it_names_are_written(followed):
    text = (REPOSITORY / "docs/tutorial.md").read_text()
    names = re.findall(r"`((?:checked|runs|predictions|exported)/\S*)`", text)
    assert len(names) == 5 and all((followed / name).exists() for name in names)
    assert len(json.loads((followed / "predictions/detections.json").read_text())["images"]) == 6


def test_nothing_that_is_passed_on_holds_a_name_or_a_pixel(followed):
    public = [p for top in ("runs", "exported") for p in (followed / top).rglob("*") if p.is_file()]
    for path in (p for p in public if "private" not in p.relative_to(followed).parts):
        assert PATIENT.encode() not in path.read_bytes() + path.name.encode(), path
    report, private = (Page(followed / f"runs/first/{p}report.html") for p in ("", "private/"))
    assert PATIENT in private.text and "image" in private.tags and "image" not in report.tags
    figures = [url for url in report.urls if url != "data:,"]
    assert len(figures) == 2 and all(url.startswith("data:image/svg") for url in figures)
    for figure in (base64.b64decode(url.partition(",")[2]) for url in figures):
        assert PATIENT.encode() not in figure and b"<image" not in figure


def test_a_report_is_offline_and_keeps_names_as_text(followed):
    for path in followed.glob("runs/**/report.html"):
        page = Page(path)
        assert HOSTILE in page.text and "not a medical device" in page.text
        assert "script" not in page.tags and all(url.startswith("data:") for url in page.urls)
        assert "on the target is not known" in page.text
    assert "<script>" not in (followed / "exported/MODEL_CARD.md").read_text()


def test_a_warm_start_begins_with_all_of_the_first_model(followed, capsys):
    first, second = (weights_of(followed / "runs" / name) for name in ("first", "second"))
    assert max(np.abs(first[name] - second[name]).max() for name in first) < 1e-4
    assert tomo_jax.load(followed / "runs/second").card.classes == [HOSTILE, "organ"]
    flags = (
        f"--config.model.weights={followed}/exported",
        f"--config.data.source={followed}/labelled",
    )
    for more, cause in ((["--config.model.channels=64"], "has 16"), ([], "class cyst")):
        assert run_main("--config=custom", *flags, *more, f"--workdir={followed}/refused") == 1
        assert cause in capsys.readouterr().err
