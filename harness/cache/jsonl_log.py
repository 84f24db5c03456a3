"""An append-only JSON Lines log from which interrupted work resumes."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Generic, TypeVar

from harness.util.files import write_atomically

Entry = TypeVar("Entry")


class JsonlLog(Generic[Entry]):
    """Keyed entries, one per line. The last line with a given key takes precedence.

    Args:
        path: The log file, which need not exist.
        serialize: Converts an entry to one line of JSON, without the newline.
        parse: Converts a line to an entry. Raises `ValueError` if the line is corrupt.
        get_key: Returns the key of an entry.
    """

    def __init__(
        self,
        path: Path,
        serialize: Callable[[Entry], bytes],
        parse: Callable[[bytes], Entry],
        get_key: Callable[[Entry], str],
    ) -> None:
        self._path, self._serialize, self._parse, self._get_key = path, serialize, parse, get_key

    def read(self) -> dict[str, Entry]:
        """Return the valid entries by key."""
        entries = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            try:
                entry = self._parse(line)
            except ValueError:
                continue  # A killed process can leave a truncated line; the caller recomputes that entry.
            entries[self._get_key(entry)] = entry
        return entries

    def recover(self) -> dict[str, Entry]:
        """Return the valid entries by key, and drop all other lines so that `append` starts on a new line."""
        entries = self.read()
        self.rewrite(entries.values())
        return entries

    def append(self, entries: Iterable[Entry]) -> None:
        """Add `entries` to a log that was recovered or rewritten."""
        with self._path.open("ab") as file:
            file.write(self._format_lines(entries))

    def rewrite(self, entries: Iterable[Entry]) -> None:
        """Atomically replace the content of the log with `entries`."""
        write_atomically(self._path, self._format_lines(entries))

    def remove(self) -> None:
        """Delete the log file, if it exists."""
        self._path.unlink(missing_ok=True)

    def _format_lines(self, entries: Iterable[Entry]) -> bytes:
        return b"".join(self._serialize(entry) + b"\n" for entry in entries)
