#!/usr/bin/env bash
# Installs this checkout into .venv.
#   launch/install.sh [EXTRAS]    EXTRAS: cuda, tpu or dev, with commas between
# PYTHON chooses the interpreter, and VENV another folder.
set -euo pipefail

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${VENV:-$checkout/.venv}
python=${PYTHON:-python3}

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
  echo "tomo_jax needs Python 3.11 or newer. Choose one with PYTHON=python3.12." >&2
  exit 1
}
"$python" -m venv "$venv"
"$venv/bin/python" -m pip install --editable "$checkout${1:+[$1]}"
