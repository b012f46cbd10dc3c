import logging
import os

# JAX would take most of a GPU at once, and leave none for the programs that tests start.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import hypothesis
import jax
import pytest

from scans import Scans, run_main

jax.config.update("jax_default_matmul_precision", "highest")
jax.config.update("jax_numpy_rank_promotion", "raise")
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _compile_each_program_once(tmp_path_factory):
    folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("xla"))
    jax.config.update("jax_compilation_cache_dir", folder)


@pytest.fixture(autouse=True)
def _undo_the_command_lines_logging():
    logger = logging.getLogger("tomo_jax")
    logger.handlers, logger.propagate = [], True


@pytest.fixture
def scans(tmp_path):
    """Two small labelled domains that the test may change."""
    return Scans.write(tmp_path / "scans")


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A short `tomo` run, and the scans that it was trained on. Not to be changed."""
    folder = tmp_path_factory.mktemp("finished")
    scans = Scans.write(folder / "scans")
    assert run_main(*scans.train_arguments(), f"--workdir={folder / 'run'}") == 0
    return folder / "run", scans
