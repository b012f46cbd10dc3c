"""Times tomo_jax, and torchvision where it is a peer, on whatever device is present.

python benchmarks/run.py                  # everything, at `small`
python benchmarks/run.py step prediction --config.size=paper
"""

import argparse
import sys

import commands
import features
import inputs
import prediction
import scoring
import step
import transport
from tomo_jax.commands.arguments import split_overrides
from tomo_jax.config.settings import read_settings
from tomo_jax.runtime.memory import request_huge_pages

_PARTS = {
    module.__name__: module
    for module in (step, prediction, inputs, commands, scoring, features, transport)
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(_PARTS)}; default: all")
    parser.add_argument("--config", default="heart", help="also takes --config.KEY=VALUE")
    parser.add_argument("--repeats", type=int, default=20, help="timed steps or predictions")
    parser.add_argument("--no-peer", action="store_true")
    words, overrides = split_overrides(sys.argv[1:])
    arguments = parser.parse_args(words)
    if unknown := set(arguments.parts) - _PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    settings = read_settings(arguments.config, overrides)
    request_huge_pages()  # As the command line does; the peer gets them too.
    for name in arguments.parts or _PARTS:
        print(name, flush=True)
        _PARTS[name].run(settings, arguments.repeats, not arguments.no_peer)


if __name__ == "__main__":
    main()
