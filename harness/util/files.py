"""Size-limited reading of input files, atomic writes and directory locks."""

import codecs
import gzip
import io
import json
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import yaml
from filelock import FileLock, Timeout

from harness.errors import InputError
from harness.util.console import logger

MAX_FILE_BYTES = 512 * 2**20
MAX_YAML_ALIASES = 30
_CONTAINER_SUFFIXES = (".gz", ".zip")
_ENCODING_EXAMPLES = "cp1251, gbk or utf-16"


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: over the limit of {MAX_FILE_BYTES >> 20} MiB. Split the file.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error


@contextmanager
def _open_content(file: IO[bytes] | Path, name: str) -> Iterator[tuple[IO[bytes] | gzip.GzipFile, str]]:
    """Open the only file in the gzip or zip container `file`. Yield its stream and its name."""
    try:
        if name.lower().endswith(".gz"):
            with gzip.open(file) as stream:
                yield stream, name[: -len(".gz")]
            return
        with zipfile.ZipFile(file) as archive:
            # macOS adds hidden metadata files to the archives that it creates.
            members = [
                member
                for member in archive.infolist()
                if not member.is_dir() and not Path(member.filename).name.startswith(".")
            ]
            if len(members) != 1:
                names = ", ".join(member.filename for member in members[:5]) or "none"
                raise InputError(f"{name}: the archive must contain one file, and has {len(members):,} ({names}).")
            with archive.open(members[0]) as member_stream:
                yield member_stream, members[0].filename
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{name}: cannot be unpacked: {getattr(error, 'strerror', None) or error}.") from error


def get_content_suffix(path: Path) -> str:
    """Return the lowercase suffix of `path`, or of the file inside it if `path` is a gzip or zip container."""
    if path.suffix.lower() not in _CONTAINER_SUFFIXES:
        return path.suffix.lower()
    with _open_content(path, str(path)) as (_, content_name):
        return Path(content_name).suffix.lower()


def unpack_content(content: bytes, name: str) -> tuple[bytes, str]:
    """Return the content and lowercase suffix of the file `name`, or of the file inside it if it is a container."""
    if Path(name).suffix.lower() in _CONTAINER_SUFFIXES:
        with _open_content(io.BytesIO(content), name) as (stream, content_name):
            content = stream.read(MAX_FILE_BYTES + 1)
        check_unpacked_size(len(content), name)
        name = content_name
    return content, Path(name).suffix.lower()


def check_unpacked_size(byte_count: int, name: object) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise InputError(
            f"{name}: the uncompressed size is over the limit of {MAX_FILE_BYTES >> 20} MiB. Split the file."
        )


def decode_text(content: bytes, name: object, encoding: str | None = None) -> str:
    """Decode `content` as `encoding`, or as UTF-8 if `encoding` is None or `content` starts with a UTF-8 BOM."""
    # The harness writes CSV with a BOM, so it reads its own files under any --encoding.
    if encoding is None or content.startswith(codecs.BOM_UTF8):
        encoding = "UTF-8"
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except LookupError as error:
        raise InputError(f"--encoding {encoding}: unknown text encoding. Examples: {_ENCODING_EXAMPLES}.") from error
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{name}, line {line}: not {encoding}. Save the file as UTF-8 or, for a data file, "
            f"specify its encoding with --encoding (such as {_ENCODING_EXAMPLES})."
        ) from error


def read_text(path: Path, encoding: str | None = None) -> str:
    """Read a text file, or the only file in a gzip or zip container."""
    return decode_text(unpack_content(read_bytes(path), str(path))[0], path, encoding)


def split_lines(text: str) -> list[str]:
    """Split `text` at CR and LF, and drop trailing blank lines. Unlike `str.splitlines`, do not split at U+2028."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    while lines and not lines[-1].strip():
        lines.pop()
    return lines


class _StrictLoader(yaml.SafeLoader):
    _alias_count = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        # Nested aliases can expand a few lines into billions of values.
        self._alias_count += self.check_event(yaml.AliasEvent)
        if self._alias_count > MAX_YAML_ALIASES:
            raise yaml.YAMLError(f"over the limit of {MAX_YAML_ALIASES} aliases.")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        # PyYAML would silently keep the last value of a duplicate key.
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen_keys:
                    raise yaml.MarkedYAMLError(problem=f"duplicate key '{key.value}'", problem_mark=key.start_mark)
                seen_keys.add(key.value)
        return super().construct_mapping(node, deep)


def parse_yaml(text: str, name: object) -> Any:
    try:
        return yaml.load(text, _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{name}, line {line}: not valid YAML: {error.problem}.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{name}: not valid YAML: {error}") from error


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write `content` through a temporary file, so that a killed process leaves no partial file at `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        with temporary_path.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def format_json_lines(rows: Iterable[Any]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, ensure_ascii=False))


def read_json(path: Path) -> Any:
    """Read a JSON file that the harness wrote. Use `harness.data.table_reader` for users' files."""
    return json.loads(path.read_bytes())


def link_tree(source: Path, target: Path) -> None:
    """Replace `target` with a copy of `source`, using hard links where the file system supports them."""

    def link_file(source_file: str, target_file: str) -> None:
        try:
            os.link(source_file, target_file)
        except OSError:
            shutil.copy2(source_file, target_file)

    if source.resolve() != target.resolve():
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(source, target, copy_function=link_file)


def _get_lock_path(directory: Path) -> Path:
    return directory.parent / ".locks" / directory.name


def is_locked(directory: Path) -> bool:
    """Return whether a process holds the lock on `directory`."""
    try:
        if _get_lock_path(directory).exists():
            with lock_directory(directory, blocking=False):
                pass
    except Timeout:
        return True
    return False


@contextmanager
def lock_directory(directory: Path, blocking: bool = True) -> Iterator[None]:
    """Hold an exclusive inter-process lock on `directory`. The lock is released if the process dies.

    If another process holds the lock, wait for it, or raise `filelock.Timeout` unless `blocking`.
    """
    lock_path = _get_lock_path(directory)
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        if not blocking:
            raise
        logger.info(f"Waiting for another process that holds the lock on {directory}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
