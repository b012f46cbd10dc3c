"""`prepare`, the builders, and training from what they write."""

import shutil
import socket
import subprocess

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from building import same, tiny_config, training_input
from layouts import LAYOUTS, assert_boxes_fit, write_cardiac_uda, write_fcs, write_volumes
from scans import edit_json, python_command, run_main
from tomo_jax.data.datasets import fush2
from tomo_jax.data.datasets.catalogue import load_domain
from tomo_jax.data.reading import Reading
from tomo_jax.data.tfds import builders
from tomo_jax.errors import UserError
from tomo_jax.training.assembly import build_task


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    def refuse(*_, **__):
        pytest.fail("reached for the network")

    for name in ("gcs_dataset_info_files", "is_dataset_on_gcs"):
        monkeypatch.setattr(tfds.core.utils.gcs_utils, name, refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(builders, "_IMAGES_A_SHARD", 5)


def flags(config, keys):
    return [f"--config={config}", *(f"--config.{key}={value}" for key, value in keys.items())]


def prepare(config, keys, output):
    return run_main("prepare", *flags(config, keys), f"--output={output}")


def paths_of(scans):
    return {"data.source": scans.source, "data.target": scans.target}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_copy_gives_the_batches_of_the_raw_files_both_ways(layout, tmp_path):
    name, write, _, classes = LAYOUTS[layout]
    raw, copy = ({"data.root": tmp_path / folder} for folder in ("raw", "copy"))
    write(raw["data.root"])
    assert prepare(name, raw, copy["data.root"]) == 0
    data = tiny_config(name, raw).data
    swap = {"data.source": data.target, "data.target": data.source, "data.hold_out_target": True}
    for keys in ({"data.cache_mb": 0}, swap):
        assert same(*(training_input(tiny_config(name, root | keys)) for root in (raw, copy)))
    original, prepared = (build_task(tiny_config(name, root)) for root in (raw, copy))
    assert_boxes_fit(prepared.target.splits["test"], *classes)
    for part in ("notes", "class_map", "reading", "synthetic"):
        assert getattr(prepared, part) == getattr(original, part)
    assert prepared.members() == original.members()


def test_own_scans_are_copied_exactly_whatever_their_encoding(scans, tmp_path):
    exif, files = Image.Exif(), sorted(scans.source.glob("src/*train*"))
    exif[0x0112] = 3
    Image.open(files[0]).convert("RGB").save(files[0], "JPEG")
    Image.open(files[1]).save(files[1], "JPEG", exif=exif)
    Image.fromarray(np.asarray(Image.open(files[2]), np.uint16) * 9).save(files[2])
    edit_json(scans.source / "train.json", lambda d: d.update(annotations=d["annotations"][:-2]))
    keys = paths_of(scans) | {"data.class_map": "cyst:囊肿"}
    assert prepare("custom", keys, tmp_path / "copy") == 0
    expected, root = training_input(tiny_config("custom", keys)), {"data.root": tmp_path / "copy"}
    assert same(training_input(tiny_config("custom", keys | root)), expected)

    shutil.rmtree(tmp_path / "scans")
    moved = {"data.root": (tmp_path / "copy").rename(tmp_path / "moved")}
    assert same(
        training_input(tiny_config("custom", moved | {"data.class_map": "cyst:囊肿"})), expected
    )
    with pytest.raises(UserError, match=r"data\.target is elsewhere.*holds source, target"):
        build_task(tiny_config("custom", moved | {"data.target": "elsewhere"}))


def test_a_copy_keeps_how_it_was_read(tmp_path, capsys):
    keys = {"data.source": write_volumes(tmp_path / "a", 90), "data.mask_labels": "200:a,500:b"}
    assert prepare("custom", keys, tmp_path / "copy") == 0
    root = {"data.root": tmp_path / "copy"}
    assert build_task(tiny_config("custom", root)).reading.mask_labels == "200:a,500:b"
    with pytest.raises(UserError, match=r"another data\.mask_labels than the run"):
        load_domain("custom", tmp_path / "copy", "source", Reading.of())
    for other in ("200:b", ""):
        assert run_main(*flags("custom", root | {"data.mask_labels": other})) == 1
        assert "was prepared with '200:a,500:b'" in capsys.readouterr().err


@pytest.mark.parametrize("output", [".", "tfds"])
def test_a_copy_beside_the_original_files_does_not_hide_them(tmp_path, output):
    root = {"data.root": write_cardiac_uda(tmp_path)}
    (tmp_path / output / "cardiac_uda/incomplete.X_1.0.0").mkdir(parents=True)
    assert prepare("cardiac_uda", root, tmp_path / output) == 0
    for file in tmp_path.glob("**/Site_G*/*label*"):
        file.unlink()
    assert not build_task(tiny_config("cardiac_uda", root)).target.splits


def test_a_prepared_phantom_stays_synthetic(tmp_path, monkeypatch):
    monkeypatch.setattr(fush2, "_PHANTOM_SEEDS", {"train": range(3), "test": range(3, 4)})
    assert prepare("head", {}, tmp_path) == 0
    copy = tiny_config("head", {"data.root": tmp_path})
    assert build_task(copy).synthetic
    assert same(training_input(copy), training_input(tiny_config("head", {})))
    with pytest.raises(UserError, match="holds no domain"):
        build_task(tiny_config("heart", {"data.root": tmp_path}))


def test_a_builder_works_as_tfds_users_expect(tmp_path):
    builder = tfds.builder_cls("fcs")(config="three_vessel_tracheal", data_dir=tmp_path / "tfds")
    with pytest.raises(AssertionError, match="on request"):
        builder.download_and_prepare()
    manual = tfds.download.DownloadConfig(manual_dir=write_fcs(tmp_path / "raw"))
    builder.download_and_prepare(download_config=manual)
    source = tfds.builder_from_directory(builder.data_dir).as_data_source("h3_test")
    example = source[1]
    left, top, right, bottom = example["structures"]["box"][0].astype(int)
    assert len(source) == 2 and list(example["structures"]["name"]) == [b"SP", b"DAO"]
    assert (example["image"][top:bottom, left:right] == 235).all()
    keys = {
        "data.root": tmp_path / "tfds",
        "data.view": "three_vessel_tracheal",
        "data.target": "h3",
    }
    assert len(build_task(tiny_config("fcs", keys)).unlabelled) == 7


KILLED_WHILE_WRITING = """
import os, sys
from tomo_jax.data.tfds import builders
from tomo_jax.main import main

write = builders._OfflineInfo.write_to_directory
def write_then_die(*arguments):
    write(*arguments)
    assert "tensorflow" not in sys.modules
    os._exit(9)
builders._OfflineInfo.write_to_directory = write_then_die
main(sys.argv[1:])
"""


def test_a_killed_prepare_leaves_nothing_that_looks_complete(scans, tmp_path):
    output = tmp_path / "copy"
    arguments = "prepare", *flags("custom", paths_of(scans)), f"--output={output}"
    assert subprocess.run(**python_command("-c", KILLED_WHILE_WRITING, *arguments)).returncode == 9
    assert any(output.rglob("dataset_info.json"))
    with pytest.raises(UserError, match="`prepare` did not finish"):
        build_task(tiny_config("custom", {"data.root": output}))
    assert run_main(*arguments) == 0
    assert [folder.name for folder in output.glob("own_scans/[!.]*")] == ["1.0.0"]


def test_a_copy_is_not_replaced_or_mistaken_for_newer_data(scans, tmp_path, capsys):
    assert prepare("custom", paths_of(scans), tmp_path / "copy") == 0
    assert prepare("custom", paths_of(scans), tmp_path / "copy") == 0
    edit_json(scans.source / "val.json", lambda d: d["annotations"].pop())
    assert prepare("custom", paths_of(scans), tmp_path / "copy") == 1
    assert "holds other data" in capsys.readouterr().err


def test_a_bad_image_stops_prepare_before_it_writes(scans, tmp_path, capsys):
    (scans.target / "src/bad.png").write_text("not an image")
    assert prepare("custom", paths_of(scans), tmp_path / "copy") == 1
    assert "bad.png" in capsys.readouterr().err and not (tmp_path / "copy").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda folder: next(folder.glob("*source_train*")).write_bytes(b"x"),
            "source_train.*damaged",
        ),
        (lambda folder: next(folder.glob("*target_unlabelled*")).unlink(), "unlabelled.*damaged"),
        (lambda folder: (folder / "metadata.json").write_text("{"), "damaged"),
        (lambda folder: folder.rename(folder.with_name("2.0.0")), "format 2.0.0"),
    ],
)
def test_a_damaged_or_newer_copy_is_named(scans, tmp_path, damage, message):
    assert prepare("custom", paths_of(scans), tmp_path / "copy") == 0
    damage(tmp_path / "copy/own_scans/1.0.0")
    with pytest.raises(UserError, match=message):
        build_task(tiny_config("custom", {"data.root": tmp_path / "copy"}))
