import os
import subprocess

import pytest

from scans import python_command
from tomo_jax.runtime import host
from tomo_jax.runtime.devices import Devices

COMPILES = """
from tomo_jax.main import main
main(["--config=nowhere"])
import jax
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda name: name.endswith("cache_hits") and print("hit"))
assert jax.jit(lambda x: x * 2)(3) == 6
"""


def test_a_second_process_finds_the_compiled_program(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    runs = [subprocess.run(**python_command("-c", COMPILES), capture_output=True) for _ in range(2)]
    assert [(run.returncode, "hit" in run.stdout) for run in runs] == [(0, False), (0, True)]


def test_the_users_cache_stays_and_one_that_cannot_be_made_is_no_error(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"JAX_COMPILATION_CACHE_DIR": "mine"})
    host.keep_compiled_programs()
    assert os.environ == {"JAX_COMPILATION_CACHE_DIR": "mine"}
    (tmp_path / "file").touch()
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path / "file")})
    host.keep_compiled_programs()
    assert len(os.environ) == 1


@pytest.mark.parametrize(
    ("features", "dtype"), [({"avx512_bf16"}, "bfloat16"), ({"avx2"}, "float32")]
)
def test_a_cpu_trains_in_bfloat16_only_with_a_unit_for_it(monkeypatch, features, dtype):
    monkeypatch.setattr(host, "processor_features", lambda: features)
    monkeypatch.setattr(Devices, "on_cpu", True)
    assert Devices.all().dtype("auto").__name__ == dtype
