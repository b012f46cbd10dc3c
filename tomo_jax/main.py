"""The command line: `python -m tomo_jax.main [VERB] …`, or `tomo-jax [VERB] …`."""

import argparse
import logging
import sys
from collections.abc import Sequence

from tqdm import tqdm

from tomo_jax.commands import check, compare, compile, evaluate, export, predict, prepare, train
from tomo_jax.commands.arguments import split_overrides
from tomo_jax.errors import UserError
from tomo_jax.runtime import cluster
from tomo_jax.runtime.host import keep_compiled_programs
from tomo_jax.runtime.memory import restart_with_huge_pages
from tomo_jax.runtime.remote import as_given

# A verb imports what it needs when it runs, which keeps `--help` quick.
_VERBS = {
    "train": train,
    "evaluate": evaluate,
    "predict": predict,
    "check": check,
    "export": export,
    "prepare": prepare,
    "compare": compare,
    "compile": compile,
}
_ON_EVERY_HOST = ("train", "evaluate", "compare")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a verb and returns the exit status."""
    _show_our_log()
    try:
        arguments = _parse(sys.argv[1:] if argv is None else argv)
        restart_with_huge_pages()
        keep_compiled_programs()
        with cluster.joined():
            if arguments.verb in _ON_EVERY_HOST or cluster.rank() == 0:
                _VERBS[arguments.verb].run(arguments)
    except (UserError, OSError) as error:
        print(as_given(f"Error: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tomo-jax",
        description="Adapts a detector of anatomical structures to a scanner that has no labels.",
        epilog="With no verb it trains, as in: tomo-jax --config=heart",
    )
    verbs = parser.add_subparsers(dest="verb", required=True)
    for name, verb in _VERBS.items():
        verb.add_arguments(
            verbs.add_parser(
                name,
                help=verb.__doc__,
                description=verb.__doc__,
                formatter_class=argparse.RawDescriptionHelpFormatter,
                allow_abbrev=False,
            )
        )
    has_no_verb = bool(argv) and argv[0].startswith("--") and argv[0] != "--help"
    words, overrides = split_overrides(["train", *argv] if has_no_verb else argv)
    arguments = parser.parse_args(words, argparse.Namespace(overrides=overrides, words=argv))
    allowed = overrides if "config" in arguments else getattr(arguments, "reading_keys", ())
    if refused := [key for key in overrides if key not in allowed]:
        parser.error(f"{arguments.verb} uses the run's own config, and takes no {refused[0]}")
    return arguments


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        tqdm.write(as_given(level + record.getMessage()), file=sys.stderr)


def _show_our_log() -> None:
    logger = logging.getLogger("tomo_jax")
    logger.handlers, logger.propagate = [_AboveProgressBars()], False
    logger.setLevel(logging.INFO)


if __name__ == "__main__":
    sys.exit(main())
