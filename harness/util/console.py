"""Messages and progress on stderr; results on stdout."""

import logging
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from rich.console import Console

logger = logging.getLogger("harness")
"""Receives the status messages of all four packages."""

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PROGRESS_LOG_INTERVAL_SECONDS = 60


@cache
def get_console(stderr: bool = False) -> "Console":
    """Return the console for stdout or stderr. Imports rich lazily: it would take a third of the time of `--help`."""
    from rich.console import Console

    # Markup is disabled because file names and posts contain square brackets.
    console = Console(markup=False, highlight=False, emoji=False, stderr=stderr)
    if not stderr and not console.is_terminal:
        console.width = 200
    return console


def replace_control_characters(text: str) -> str:
    """Replace the control characters in `text` with U+FFFD, to prevent terminal escape sequences."""
    return _CONTROL_CHARACTER.sub("\ufffd", text)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        get_console(stderr=True).print(replace_control_characters(self.format(record)), soft_wrap=True)


def configure_logging(level: int = logging.INFO) -> None:
    """Print the status messages of at least `level` on stderr. Only the command line and its workers call this."""
    logger.setLevel(level)
    if not any(isinstance(handler, _ConsoleHandler) for handler in logger.handlers):
        logger.addHandler(_ConsoleHandler())


def print_result(line: str) -> None:
    get_console().print(replace_control_characters(line), soft_wrap=True)


def redirect_stdout_to_stderr() -> AbstractContextManager[object]:
    """Keep the logs of DeepSpeed and other libraries off stdout, which is reserved for results."""
    return redirect_stdout(sys.stderr)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], numeric: bool = True) -> None:
    from rich.box import SIMPLE_HEAD
    from rich.table import Table

    if not rows:
        return
    table = Table(box=SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, title in enumerate(header):
        table.add_column(
            replace_control_characters(title), justify="right" if index and numeric else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(replace_control_characters, row))
    get_console().print()
    get_console().print(table)


class ProgressCallback(Protocol):
    def __call__(self, amount: int, status: str = "") -> None:
        """Add `amount` to the completed count, and show `status`, such as the loss, after the title."""


@contextmanager
def track_progress(title: str, total: int, completed: int = 0) -> Iterator[ProgressCallback]:
    """Yield a progress callback. Draw a progress bar on a terminal; otherwise log one line per minute."""
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    console = get_console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    start_time = last_log_time = time.monotonic()
    initially_completed = completed
    bar = Progress(
        *columns,
        console=console,
        disable=not (console.is_terminal and logger.isEnabledFor(logging.INFO)),
        speed_estimate_period=600,
    )
    task_id = bar.add_task(title, total=total, completed=completed)

    def advance(amount: int, status: str = "") -> None:
        nonlocal completed, last_log_time
        completed += amount
        description = f"{title} ({status})" if status else title
        bar.update(task_id, advance=amount, description=description)
        now = time.monotonic()
        if bar.disable and now - last_log_time > _PROGRESS_LOG_INTERVAL_SECONDS and completed > initially_completed:
            last_log_time = now
            remaining_time = timedelta(
                seconds=round((now - start_time) * (total - completed) / (completed - initially_completed))
            )
            logger.info(f"{description}: {completed:,}/{total:,}, {remaining_time} left")

    if bar.disable:
        yield advance
    else:
        with bar:
            yield advance
