from pathlib import Path

import pytest

from scans import REPOSITORY
from tomo_jax.config.keys import KEYS
from tomo_jax.config.presets import METHODS, OUR_DETECTOR, SIZES
from tomo_jax.config.resolution import resolve
from tomo_jax.config.settings import checked, read_settings
from tomo_jax.errors import UserError
from tomo_jax.training import identity


def values(config, overrides=None, devices=1, on_cpu=True):
    return resolve(read_settings(config, overrides or {}), devices=devices, on_cpu=on_cpu)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("method", METHODS)
def test_presets_fill_every_key_with_an_allowed_value(size, method):
    resolved = values("heart", {"size": size, "method": method})
    unset = {name for name, value in resolved.items() if value is None}
    length = "train.steps" if size == "paper" else "train.epochs"
    optional = {"data.max_frames", "data.blank_masks", "train.validate_every", "train.stop_after"}
    assert unset == {"data.root", "data.window", "few.labels", "few.count", length, *optional}
    assert all(checked(name, resolved[name]) == resolved[name] for name in KEYS.keys() - unset)


def test_the_default_size_follows_the_data_and_the_device():
    assert values("heart", on_cpu=False)["size"] == values("custom")["size"] == "small"
    assert values("head", {"data.root": "x"})["size"] == "paper"
    assert values("custom", on_cpu=False)["size"] == "paper"


def test_own_scans_get_our_recipe_and_the_papers_data_the_papers():
    own, papers = values("custom", on_cpu=False), values("head", {"data.root": "x"})
    assert (own["method"], papers["method"]) == ("tomo_plus", "tomo")
    assert values("custom", {"tkt.weight": 0.5})["tkt.enabled"]
    for key in OUR_DETECTOR.keys() - {"augment.erase"}:
        assert own[key] and values("head")[key] and not papers[key]
    assert (papers["train.optimizer"], papers["train.decay_from"]) == ("sgd", 0)


def test_each_optimiser_has_its_own_rate():
    rates = [
        values("custom", {"train.optimizer": o})["train.learning_rate"] for o in ("muon", "sgd")
    ]
    assert rates == [7e-3, 1e-3]


def test_a_key_wins_over_the_file_and_the_presets():
    overrides = {"data.flip": "False", "method": "source_only", "ne.enabled": "true"}
    resolved = values(str(REPOSITORY / "configs/heart.py"), overrides | {"train.epochs": "3"})
    assert resolved["ne.enabled"] and not resolved["tkt.enabled"] and not resolved["data.flip"]
    assert resolved["train.steps"] is None


def test_a_run_has_one_length(tmp_path):
    text = (REPOSITORY / "configs/custom.py").read_text()
    (tmp_path / "mine.py").write_text(text.replace("data.flip = False", "train.steps = 9"))
    assert values(str(tmp_path / "mine.py"), {"train.epochs": "3"})["train.steps"] is None
    with pytest.raises(UserError, match="not both"):
        values("custom", {"train.epochs": "3", "train.steps": "9"})


def test_a_tilde_is_the_home_folder():
    assert values("custom", {"data.source": "~/x"})["data.source"] == str(Path.home() / "x")


def test_only_a_presets_batch_rounds_up_to_the_devices():
    assert values("heart", {"size": "paper"}, devices=4)["train.batch_size"] == 8
    assert values("heart", {"train.batch_size": "6"}, devices=4)["train.batch_size"] == 6


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("train.step", "5", "Did you mean train.steps"),
        ("train.steps", "1.5", "train.steps must be a whole number"),
        ("train.steps", "0", "from 1 up"),
        ("method", "toma", "one of source_only"),
        ("data.flip", "maybe", "true or false"),
        ("train.learning_rate", "nan", "positive"),
        ("data.root", "s3://bucket/data", "local or gs://"),
    ],
)
def test_a_bad_key_or_value_is_named(name, value, message):
    with pytest.raises(UserError, match=message):
        read_settings("heart", {name: value})


@pytest.mark.parametrize("line", ["config.train.stepz = 1", "config.train.steps = 'x'", "1 +"])
def test_a_bad_config_file_is_named(tmp_path, line):
    text = (REPOSITORY / "configs/custom.py").read_text()
    (tmp_path / "mine.py").write_text(text.replace("config.data.flip = False", line))
    with pytest.raises(UserError, match=r"mine\.py"):
        read_settings(str(tmp_path / "mine.py"), {})


def test_a_resumed_run_keeps_what_the_user_never_set(tmp_path):
    settings = read_settings("custom", {"data.source": "a", "seed": "3"})
    stored = identity.describe(resolve(settings, devices=16, on_cpu=False), settings, {})
    moved = settings | {"data.source": "b", "data.workers": 5}
    resumed = identity.resume_config(
        stored, resolve(moved, devices=1, on_cpu=True), moved, tmp_path
    )
    assert (resumed["size"], resumed["train.batch_size"]) == ("paper", 16)
    assert (resumed["data.source"], resumed["data.workers"]) == ("b", 5)

    del moved["seed"]
    with pytest.raises(UserError, match="seed is 3 there and 0 here"):
        identity.resume_config(stored, resolve(moved, devices=1, on_cpu=True), moved, tmp_path)


def test_the_manual_lists_every_key():
    manual = (REPOSITORY / "docs/configuration.md").read_text()
    assert [name for name in KEYS if f"| `{name}` |" not in manual] == []
