import json
import subprocess
import zipfile

import pytest

from scans import REPOSITORY, TINY, python_command, run_program


def test_help_and_a_config_error_do_not_import_jax():
    for argument, status in (("--help", 0), ("--config=nowhere", 1), ("--nonsense", 2)):
        command = python_command("-X", "importtime", "-m", "tomo_jax.main", argument)
        finished = subprocess.run(**command, capture_output=True)
        assert finished.returncode == status
        assert "tomo_jax.errors" in finished.stderr and "jaxlib" not in finished.stderr


def test_a_verb_without_a_config_refuses_keys():
    failed = run_program("evaluate", "--workdir=a", "--input=b", "--config.seed=1")
    assert failed.returncode == 2 and "run's own config" in failed.stderr


@pytest.mark.slow
def test_a_wheel_trains_the_phantom_anywhere_without_torch_or_tensorflow(tmp_path):
    build = python_command("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path)
    subprocess.run(**build, cwd=REPOSITORY, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    program = (
        "import sys; sys.path.insert(0, 'site'); from tomo_jax import main; "
        "assert 'site' in main.__file__ and main.main() == 0; "
        "assert not {'torch', 'tensorflow'} & sys.modules.keys()"
    )
    flags = [f"--config.{key}={value}" for key, value in TINY.items()]
    command = python_command("-c", program, "--config=head", *flags)
    finished = subprocess.run(**command, cwd=tmp_path, capture_output=True)
    assert finished.returncode == 0 and "SYNTHETIC" in finished.stderr, finished.stderr
    results = json.loads((tmp_path / "runs/head-tomo/results.json").read_text())
    assert results["synthetic"] and not results["adapted_on_test_images"]
    assert len(results["target"]["per_class"]) == 7
