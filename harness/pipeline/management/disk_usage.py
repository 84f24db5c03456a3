"""The size of directory trees whose files have several hard links."""

import os
import stat
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def _count_links(roots: Iterable[Path]) -> list[tuple[os.stat_result, int]]:
    """Return the status of each distinct file at or under `roots`, with its number of hard links there."""
    statuses: dict[tuple[int, int], os.stat_result] = {}
    link_counts: Counter[tuple[int, int]] = Counter()
    for root in roots:
        walk = () if root.is_symlink() else os.walk(root)
        for path in (root, *(Path(parent, name) for parent, _, names in walk for name in names)):
            with suppress(FileNotFoundError):  # A running command replaces its files.
                if stat.S_ISREG((status := path.lstat()).st_mode):
                    statuses[status.st_dev, status.st_ino] = status
                    link_counts[status.st_dev, status.st_ino] += 1
    return [(status, link_counts[inode]) for inode, status in statuses.items()]


def compute_size(roots: Iterable[Path]) -> int:
    """Return the bytes of the files under `roots`, counting each file once. Symbolic links are not followed."""
    return sum(status.st_size for status, _ in _count_links(roots))


def compute_exclusive_size(roots: Iterable[Path]) -> int:
    """Return the bytes that deleting `roots` would free: those of the files that have no hard link elsewhere."""
    return sum(status.st_size for status, link_count in _count_links(roots) if link_count >= status.st_nlink)
