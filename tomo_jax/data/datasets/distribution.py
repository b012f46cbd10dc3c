"""What is known of a paper's data set before it is read, and where its parts are."""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path

from tomo_jax.data.datasets.domain import Domain
from tomo_jax.data.reading import Reading
from tomo_jax.errors import UserError, listing

_WRAPPING_FOLDERS = 2


class NotInRoot(UserError):
    """The root does not hold the original files."""


@dataclasses.dataclass(frozen=True)
class Distribution:
    title: str
    domains: tuple[str, ...]
    layout: str
    access: str
    """Where to ask for the data."""
    read: Callable[[Path, str, Reading], Domain | None]
    """Reads one domain below a root. None if it is not there."""
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def instructions(self) -> str:
        return f"Expected {self.title} as distributed:\n{self.layout}\n{self.access}"

    def read_domain(self, root: Path, name: str, reading: Reading) -> Domain:
        domain = self.read(root, name, reading) if root.is_dir() else None
        if not domain:
            raise NotInRoot(f"data.root: {root} holds no domain {name}. {self.instructions}")
        return domain.renamed(self.aliases)


def find_folders(root: Path, pattern: str) -> list[Path]:
    """The nearest folders whose names match, in any case. Archives wrap data in folders."""
    level = [root.absolute()]
    for _ in range(_WRAPPING_FOLDERS + 2):
        if found := [folder for folder in level if re.fullmatch(pattern, folder.name, re.I)]:
            if len({folder.parent for folder in found}) > 1:
                raise UserError(f"data.root holds several copies: {listing(found)}. Name one.")
            return found
        inner = (entry for folder in level for entry in sorted(folder.iterdir()))
        level = [e for e in inner if not e.name.startswith((".", "__MACOSX")) and e.is_dir()]
    return []
