"""Which runs a comparison plans, and the figures that it quotes."""

import tomllib

import numpy as np
import pytest

from scans import REPOSITORY
from tomo_jax.config.presets import PARTS
from tomo_jax.config.resolution import resolve
from tomo_jax.config.settings import read_settings
from tomo_jax.errors import UserError
from tomo_jax.experiments.published import published_for
from tomo_jax.experiments.studies import plan_comparison

PUBLISHED = tomllib.loads((REPOSITORY / "tomo_jax/experiments/published.toml").read_text("utf-8"))
OWN_METHODS = """
def get_methods():
    return {
        "authors": {"method": "tomo", "adversarial.enabled": True},
        "ne": {"ne.enabled": True, "train.epochs": 2},
    }
"""


def plan(config="heart", overrides=None, study=None, methods=(), seeds=1):
    return plan_comparison(
        config, overrides or {}, study=study, methods=methods, seeds=seeds, split="test"
    )


def parts_on(settings):
    values = resolve(settings, devices=1, on_cpu=True)
    return {part for part in PARTS if values[f"{part}.enabled"]}


def config_with(tmp_path, text):
    (tmp_path / "mine.py").write_text((REPOSITORY / "configs/heart.py").read_text() + text)
    return str(tmp_path / "mine.py")


def test_the_ablation_has_the_papers_rows_both_ways():
    forwards, backwards = plan(study="ablation").directions
    expected = [set(), {"tkt"}, {"mkt"}, {"tkt", "mkt"}, {"tkt", "mkt", "ne"}]
    assert [parts_on(settings) for settings in backwards.variants.values()] == expected
    assert [d.variants["tkt"]["data.source"] for d in (forwards, backwards)] == ["c1", "c2"]


@pytest.mark.parametrize(
    ("data", "direction", "study"),
    [(data, way, study) for data, ways in PUBLISHED.items() for way in ways for study in ways[way]],
)
def test_each_of_the_authors_rows_is_a_run_of_its_study(data, direction, study):
    planned = {
        f"{d.source}-{d.target}": d for d in plan(data.split("/")[0], study=study).directions
    }
    rows = published_for(
        resolve([*planned[direction].variants.values()][-1], devices=1, on_cpu=True), study
    )["rows"]
    assert {name for name in rows if name.islower()} <= planned[direction].variants.keys()
    for name, row in rows.items():
        if "mean" in row and len(row) > 1 and name.islower():
            *by_class, mean = row.values()
            assert np.mean(by_class) == pytest.approx(mean, abs=0.1), name


def test_the_sweep_is_half_as_long_only_where_the_papers_length_applies():
    def lengths(**overrides):
        (direction,) = plan(overrides=overrides, study="weights").directions
        assert len(direction.variants) == 16
        return {settings.get("train.epochs") for settings in direction.variants.values()}

    assert lengths(**{"data.root": "x"}) == {50}
    assert lengths() == lengths(**{"data.root": "x", "train.steps": "9"}) == {None}


def test_a_config_file_defines_further_methods(tmp_path):
    config = config_with(tmp_path, OWN_METHODS)
    variants = (
        plan(config, {"seed": "4"}, methods=["m3", "authors", "ne"], seeds=2).directions[0].variants
    )
    assert parts_on(variants["authors"]) == {"tkt", "mkt", "ne", "adversarial"}
    assert parts_on(variants["ne"]) == {"ne"} and variants["ne"]["method"] == "ne"
    overridden = read_settings(config, {"method": "ne", "train.steps": "5"})
    assert overridden["train.steps"] == 5 and "train.epochs" not in overridden
    with pytest.raises(UserError, match=r"one of source_only.*authors, ne, not 'typo'"):
        plan(config, methods=["tomo", "typo"])


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ("{'tomo': {}}", "redefines tomo"),
        ("{'../x': {}}", "a name of letters"),
        ("{'../x': {'tkt.wieght': 1}}", "a name|tkt.weight"),
        ("{'../x': {'method': 'y'}}", "not 'y'"),
        ("[1]", "get_methods"),
    ],
)
def test_a_bad_method_is_refused(tmp_path, methods, message):
    with pytest.raises(UserError, match=message):
        plan(config_with(tmp_path, f"\ndef get_methods(): return {methods}"), methods=["../x"])


def test_baselines_stay_baselines_and_a_studys_own_keys_cannot_be_set():
    switch = {"adversarial.enabled": "true"}
    variants = plan(overrides=switch, study="main").directions[0].variants
    assert [len(parts_on(settings)) for settings in variants.values()] == [0, 4, 0]
    assert list(plan("fcs", study="main").directions[0].variants) == ["source_only", "m3", "oracle"]
    with pytest.raises(UserError, match=r"Leave out --config\.tkt\.weight"):
        plan(overrides={"tkt.weight": "1"}, study="weights")
