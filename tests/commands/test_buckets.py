"""gs:// places, with a folder standing in for the bucket."""

import json
import threading

import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem

import tomo_jax
from building import same
from scans import Scans, run_main, weights_of
from tomo_jax.errors import UserError
from tomo_jax.runtime import lease, remote
from tomo_jax.runtime.run_folder import RunFolder


class Objects(LocalFileSystem):
    """As in a bucket, a reader never sees half of a write."""

    def pipe_file(self, path, value, **options):
        super().pipe_file(f"{path}.sending", value, **options)
        self.mv(f"{path}.sending", path)


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    files = DirFileSystem(str(tmp_path / "cloud"), Objects(auto_mkdir=True))
    monkeypatch.setattr(remote, "_file_system", lambda: files)
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    (tmp_path / "cloud/bucket").mkdir(parents=True)
    on_a_new_machine()
    return tmp_path / "cloud/bucket"


def on_a_new_machine():
    remote._mirrors.cache_clear()


@pytest.mark.slow
def test_a_run_in_a_bucket_resumes_on_another_machine(bucket, finished, capsys):
    Scans.write(bucket / "scans")
    scans = Scans(
        *(f"gs://bucket/scans/{p.name}" for p in (finished[1].source, finished[1].target))
    )
    train = [*scans.train_arguments({"train.checkpoint_every": 4}), "--workdir=gs://bucket/run"]
    assert run_main(*train, "--config.train.stop_after=10") == 0

    # The machine went away while it was sending step 10, and left its lease behind.
    (bucket / "run/checkpoints/10/commit_success.txt").unlink()
    (bucket / "run/.lock").write_text("another 7")
    (bucket / "run/checkpoints/notes.txt").write_text("mine")
    on_a_new_machine()
    assert run_main(*train) == 0
    assert (bucket / "run/checkpoints/notes.txt").exists()
    assert any(file.is_file() for file in bucket.glob("run/damaged_checkpoints/10-*/*"))
    log = capsys.readouterr().err
    assert "Resuming from step 8" in log and "gs://bucket/run/report.html" in log
    assert same(weights_of(bucket / "run"), weights_of(finished[0]))
    assert {p.parent.name for p in bucket.glob("run/checkpoints/*/*") if p.is_file()} == {
        "16",
        "20",
    }
    assert not (bucket / "run/.lock").exists()

    on_a_new_machine()
    run, labels = "--workdir=gs://bucket/run", f"--input={scans.target}/test.json"
    assert run_main("evaluate", run, labels) == 0
    results, metrics = (
        json.loads((bucket / f"run/{n}.json").read_text()) for n in ("results", "metrics")
    )
    assert metrics == results["target"]
    assert run_main("predict", run, f"--input={scans.target}", "--output=gs://bucket/found") == 0
    assert len(list(bucket.glob("found/overlays/src/*.png"))) == 20
    assert not remote.mirror("gs://bucket/run/checkpoints").exists()
    assert tomo_jax.load("gs://bucket/run").card.step == 20


def test_a_live_job_keeps_others_out_and_notices_a_successor(bucket):
    folder, lock, done = (
        RunFolder(remote.mirror("gs://bucket/run")),
        bucket / "run/.lock",
        threading.Event(),
    )

    def beat():
        for count in range(10**6):
            Objects().pipe_file(str(lock), b"another %d" % count)
            if done.wait(0.002):
                return

    lock.parent.mkdir()
    lock.write_text("another")
    (other := threading.Thread(target=beat)).start()
    with pytest.raises(UserError, match="Another job is training"), folder.locked():
        pass
    done.set(), other.join()

    lock.unlink()
    lease.BEAT_SECONDS = 2  # So that no beat is under way when the successor writes.
    with pytest.raises(UserError, match="taken over"), folder.locked():
        folder.write_description({})
        lock.write_text("a successor 0")
    assert not (bucket / "run/run.json").exists() and lock.read_text() == "a successor 0"


def test_others_files_in_a_bucket_are_not_replaced(bucket, scans, finished, capsys):
    (bucket / "mine").mkdir()
    (bucket / "mine/results.json").write_text("mine")
    assert run_main(*scans.train_arguments(), "--workdir=gs://bucket/mine") == 1
    assert run_main("export", f"--workdir={finished[0]}", "--output=gs://bucket/mine") == 1
    assert run_main(*scans.train_arguments(), "--workdir=gs://bucket/../x") == 1
    assert capsys.readouterr().err.count("Error: gs://bucket/") == 3
    assert [file.read_text() for file in bucket.rglob("*.*")] == ["mine"]


def test_a_prepared_copy_goes_to_a_bucket_and_back(bucket, scans, tmp_path):
    paths = f"--config.data.source={scans.source}", f"--config.data.target={scans.target}"
    assert run_main("prepare", "--config=custom", *paths, "--output=gs://bucket/tfds") == 0
    on_a_new_machine()
    root = "--config.data.root=gs://bucket/tfds"
    assert run_main("check", "--config=custom", root, "--output=gs://bucket/check") == 0
    found = json.loads((bucket / "check/check.json").read_text())
    assert (found["images"], found["boxes"]) == (40, 80)


def test_deleting_from_a_bucket_passes_over_local_files(bucket, tmp_path):
    for folder in (bucket, tmp_path):
        (folder / "model.onnx").write_text("old")
    remote.delete([tmp_path / "model.onnx", remote.mirror("gs://bucket/model.onnx")])
    assert (tmp_path / "model.onnx").exists() and not (bucket / "model.onnx").exists()
