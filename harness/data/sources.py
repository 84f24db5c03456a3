"""Published data files: pinned, verified, downloaded on first use."""

import hashlib
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from platformdirs import user_cache_path

from harness.data.table_reader import Table, parse_table
from harness.errors import DataUnavailableError, InputError
from harness.util.console import logger, track_progress
from harness.util.files import check_unpacked_size, format_json_lines, read_bytes, write_atomically

DEFAULT_BASE_URL = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class Publisher:
    """The publisher of a dataset, with its terms of use, and its GitHub repository and commit if it has those."""

    title: str
    repo: str
    commit: str
    terms: str


@dataclass(frozen=True)
class Extract:
    """The subset of a published table that may be stored. The other rows and columns are never written to disk."""

    columns: tuple[str, ...]
    rows: int
    """The expected number of stored rows."""
    excluded_rows: tuple[int, ...] = ()
    sheet: str | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class Source:
    """The file at `path` in the publisher's repository, or at `full_url`."""

    name: str
    """The path relative to the data directory."""
    publisher: Publisher
    path: str
    sha256: str
    extract: Extract | None = None
    full_url: str | None = None

    @property
    def url(self) -> str:
        return self.full_url or f"{DEFAULT_BASE_URL}/{self.publisher.repo}/{self.publisher.commit}/{quote(self.path)}"


class DataDirectory:
    def __init__(self, root: Path | str | None = None) -> None:
        self.root = Path(root or os.environ.get("HARNESS_DATA_DIR") or user_cache_path("toxicity-harness") / "data")
        self._announced_publishers: set[Publisher] = set()

    def read(self, source: Source) -> bytes:
        """Return the verified content of `source`, downloading it first if it is missing."""
        path = self.root / source.name
        if not path.exists():
            self._download_source(source, path)
        content = read_bytes(path)
        if source.extract:
            is_intact = len(content.rstrip().splitlines()) == source.extract.rows
        else:
            is_intact = hashlib.sha256(content).hexdigest() == source.sha256
        if not is_intact:
            raise InputError(f"{path}: not the published file. Delete it and run `harness data fetch`.")
        return content

    def read_table(self, source: Source, expected_columns: Collection[str] = (), encoding: str | None = None) -> Table:
        """Parse `source`. `encoding` does not apply to an extract, which is stored in UTF-8."""
        name = str(self.root / source.name)
        return parse_table(self.read(source), name, expected_columns, encoding=None if source.extract else encoding)

    def _download_source(self, source: Source, path: Path) -> None:
        publisher = source.publisher
        if publisher not in self._announced_publishers:
            self._announced_publishers.add(publisher)
            logger.info(
                f"Downloading {publisher.title}, which contains offensive text. Terms of use: {publisher.terms}."
            )
        url = source.url
        if url.startswith(f"{DEFAULT_BASE_URL}/"):
            url = os.environ.get("HARNESS_DATA_URL", DEFAULT_BASE_URL).rstrip("/") + url.removeprefix(DEFAULT_BASE_URL)
        try:
            content = _download_url(url, source.name)
        except ConnectionError as error:
            if source.extract:
                remedy = f"Run `harness data fetch` on a connected machine and copy its {source.name} to {path}"
            else:
                remedy = f"Save that file as {path}"
            mirror_hint = ", or set HARNESS_DATA_URL to a mirror" if source.url.startswith(DEFAULT_BASE_URL) else ""
            raise DataUnavailableError(
                f"could not download {_redact_url(url)} ({error}). {remedy}{mirror_hint}."
            ) from None
        if hashlib.sha256(content).hexdigest() != source.sha256:
            raise DataUnavailableError(
                f"{_redact_url(url)} does not have the pinned SHA-256 {source.sha256}. Nothing was saved."
            )
        stored_content = _extract_rows(content, source, source.extract) if source.extract else content
        try:
            write_atomically(path, stored_content)
        except OSError as error:
            raise DataUnavailableError(f"cannot write {path}: {error.strerror}. Choose another --data-dir.") from error


def _redact_url(url: str) -> str:
    """Return `url` without its user name, password and query, which may hold credentials."""
    return re.sub(r"^(\w+://)?.*@", r"\1", url, flags=re.DOTALL).partition("?")[0]


def _download_url(url: str, description: str) -> bytes:
    """Return the content at `url`. Raise `ConnectionError` with a message that contains no part of `url`."""
    import httpx

    content = bytearray()
    try:
        parsed_url = httpx.URL(url)
        # httpx logs the URL of each request, so the credentials are passed separately.
        auth = (parsed_url.username, parsed_url.password) if parsed_url.userinfo else None
        public_url = parsed_url.copy_with(userinfo=b"")
        with httpx.stream("GET", public_url, auth=auth, follow_redirects=True, timeout=30) as response:
            if not response.is_success:
                raise ConnectionError(f"HTTP {response.status_code} {response.reason_phrase}")
            with track_progress(description, int(response.headers.get("content-length", 0))) as advance:
                for chunk in response.iter_bytes():
                    content += chunk
                    check_unpacked_size(len(content), _redact_url(url))
                    advance(len(chunk))
    except (httpx.InvalidURL, httpx.UnsupportedProtocol):
        raise ConnectionError("not a valid HTTP URL; percent-encode any / ? or # in a password") from None
    except httpx.HTTPError as error:
        raise ConnectionError(str(error).partition("\n")[0] or type(error).__name__) from None
    return bytes(content)


def _extract_rows(content: bytes, source: Source, extract: Extract) -> bytes:
    table = parse_table(content, source.path, extract.columns, extract.sheet, True, encoding=extract.encoding)
    columns = {title: table.require_column(title) for title in extract.columns}
    excluded_rows = set(extract.excluded_rows)
    retained_rows = [
        {title: row.values.get(column) for title, column in columns.items()}
        for index, row in enumerate(table.rows)
        if index not in excluded_rows
    ]
    retained_rows = [row for row in retained_rows if any(value is not None for value in row.values())]
    if len(retained_rows) != extract.rows:
        raise DataUnavailableError(
            f"{source.path}: expected {extract.rows} rows, got {len(retained_rows)}. Nothing was saved."
        )
    return format_json_lines(retained_rows).encode()
