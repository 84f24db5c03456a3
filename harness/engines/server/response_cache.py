"""SQLite cache of a server's responses, keyed by a hash of everything that determines the response."""

import json
import sqlite3
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.errors import InputError


class ResponseCache:
    """A thread-safe key-value store of JSON responses. A request is stored only as its hash."""

    def __init__(self, path: Path | None) -> None:
        """Open or create the database at `path`, or in memory if `path` is None."""
        self._path, self._lock = path, threading.Lock()
        try:
            self._database = sqlite3.connect(path or ":memory:", timeout=60, check_same_thread=False)
            self._database.execute("CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, answer TEXT)")
        except sqlite3.Error as error:
            raise InputError(
                f"cannot open the response cache {path}: {error}. If the file is damaged, move it away; "
                "its requests are then sent again."
            ) from error

    def get_response(self, key: str) -> Any:
        """Return the response stored under `key`, or None on a cache miss."""
        with self._lock:
            row = self._database.execute("SELECT answer FROM answers WHERE key = ?", (key,)).fetchone()
        return json.loads(row[0]) if row else None

    def store_responses(self, responses: Mapping[str, Any]) -> None:
        """Store `responses` by key, in a single transaction."""
        rows = [(key, json.dumps(response)) for key, response in responses.items()]
        try:
            with self._lock, self._database:
                self._database.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?)", rows)
        except sqlite3.Error as error:
            raise InputError(f"cannot write to the response cache {self._path}: {error}.") from error
