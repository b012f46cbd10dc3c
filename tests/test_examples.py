import json
import runpy

import pytest
from PIL import Image

from scans import REPOSITORY, TINY, run_main

pytestmark = pytest.mark.slow


def main_of(name):
    return runpy.run_path(str(REPOSITORY / "examples" / name))["main"]


@pytest.fixture
def picture(tmp_path):
    yield tmp_path / "picture.png"
    assert Image.open(tmp_path / "picture.png").convert("L").entropy() > 0.3


def test_the_divergences_flow_ends_nearer_than_the_entropic_one(picture):
    left = main_of("gradient_flow.py")(picture, count=40)
    assert left["Divergence"] < min(1e-4, left["Entropic"] / 3)


def test_each_gradients_error_falls_with_iterations_and_rises_as_epsilon_falls(picture):
    errors = main_of("gradient_modes.py")(picture, epsilons=(0.1, 0.003), counts=(5, 50))
    assert len(errors) == 10
    for (part, _, mode), (few, many) in errors.items():
        assert many < few and errors[part, 0.1, mode][1] < 1e-5 < errors[part, 0.003, mode][1]


def test_the_new_loss_trains_on_the_phantom(picture, tmp_path):
    changes = {"train.steps": 10, "tkt.enabled": False, "ne.enabled": False}
    flags = [f"--config.{key}={value}" for key, value in (TINY | changes).items()]
    config, run = REPOSITORY / "examples/new_loss.py", tmp_path / "run"
    assert run_main(f"--config={config}", *flags, f"--workdir={run}") == 0
    results = json.loads((run / "results.json").read_text())
    scalars = results["last_scalars"]
    assert results["synthetic"] and not results["skipped_steps"]
    assert scalars["mkt/transport"] > 0 and 0 < scalars["mkt/plan_mass"] < 1
    main_of("plot_run.py")(run, picture)
