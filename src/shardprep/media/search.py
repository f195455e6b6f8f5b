"""What an image recipe looks for in a source, and what it finds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardprep.errors import BadInputError
from shardprep.interface import Input
from shardprep.media.images.formats import HEAD_BYTES, check_start, starts_as_input, wanted_by_name

Read = Callable[[int | None], bytes]
"""Gives so many of a file's first bytes, or all of them."""

PLACE = "image_path"
"""The payload's key for where files lie that a path alone does not reach, as in an archive.

The scan takes this column out of every row, so no column of the user's can clash with it.
"""


@dataclass(frozen=True)
class Search:
    max_member_size: int
    pdfs: bool = False
    measure: Callable[[Read], Any] | None = None
    """What the scan must learn from a file's content. It is called on any thread."""

    def by_name(self, name: str) -> bool | None:
        return wanted_by_name(name, self.pdfs)

    def accepts(self, name: str, read: Read) -> bool:
        wanted = self.by_name(name)
        return starts_as_input(read(HEAD_BYTES), self.pdfs) if wanted is None else wanted

    def measured(self, read: Read, size: int) -> Any:
        """A fault of the file is returned, not raised."""

        def checked(count: int | None) -> bytes:
            if count is None:
                check_start(read, size, self.pdfs)
            return read(count)

        try:
            return self.measure and self.measure(checked)
        except BadInputError as error:
            return BadInputError(str(error))  # The traceback would hold on to the file's bytes.


class Found(NamedTuple):
    item: Input
    measure: Any = None
    """What `Search.measured` gave, unless the file is on a disk, where it is cheap at any time."""
