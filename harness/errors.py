"""Errors that a user can fix. The command line prints each as one message and exits with its `exit_status`."""

from collections.abc import Iterable
from difflib import get_close_matches

__all__ = [
    "EXIT_BAD_INPUT",
    "EXIT_CHECK_FAILED",
    "EXIT_INCOMPLETE",
    "CheckFailedError",
    "DataUnavailableError",
    "EngineError",
    "HarnessError",
    "InputError",
    "format_unknown_name",
]

EXIT_CHECK_FAILED, EXIT_BAD_INPUT, EXIT_INCOMPLETE = 1, 2, 3


class HarnessError(Exception):
    """Base class of the errors that the harness reports without a traceback."""

    exit_status = EXIT_BAD_INPUT


class InputError(HarnessError):
    """An argument or an input file is invalid."""


class DataUnavailableError(InputError):
    """A data file is missing and could not be downloaded."""


class CheckFailedError(HarnessError):
    """The input was parsed, but failed a check, such as the leakage check."""

    exit_status = EXIT_CHECK_FAILED


class EngineError(HarnessError):
    """A back end failed. The failure is independent of the example, so it is never scored as a prediction."""

    exit_status = EXIT_INCOMPLETE


def format_unknown_name(category: str, name: str, known_names: Iterable[str]) -> str:
    """Return the error message for a `name` that is not in `known_names`, with the closest match if there is one."""
    sorted_names = sorted(known_names)
    close_matches = get_close_matches(name, sorted_names, n=1)
    hint = f" Did you mean '{close_matches[0]}'?" if close_matches else ""
    return f"unknown {category} '{name}'.{hint} Known: {', '.join(sorted_names) or 'none'}."
