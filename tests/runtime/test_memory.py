import os
import platform
import sys

import pytest

from tomo_jax.runtime.memory import restart_with_huge_pages


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize(
    ("launcher", "restarts"),
    [(["-m", "tomo_jax.main"], 1), (["/bin/tomo-jax"], 1), (["-m", "pytest"], 0), (["mine.py"], 0)],
)
def test_only_our_own_program_restarts_and_only_once(monkeypatch, launcher, restarts):
    calls = []
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.check=0")
    monkeypatch.setattr(os, "execv", lambda _, arguments: calls.append(arguments[1:]))
    monkeypatch.setattr(sys, "orig_argv", ["python", *launcher, "--config=heart"])
    monkeypatch.setattr(sys, "argv", ["program", "--config=heart"])
    restart_with_huge_pages()
    restart_with_huge_pages()
    assert calls == [[*launcher, "--config=heart"]] * restarts
    assert (
        os.environ["GLIBC_TUNABLES"]
        == "glibc.malloc.check=0" + ":glibc.malloc.hugetlb=1" * restarts
    )
