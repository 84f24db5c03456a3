"""Process-wide settings. Only the command line and the training workers apply them; the Python API never does."""

import logging
import os

from harness.util.allocator import enable_memory_retention, prefer_huge_pages
from harness.util.console import configure_logging


def configure_process(log_level: int = logging.INFO) -> None:
    """Configure logging and the allocator, and silence transformers. Must precede any import of it or of torch."""
    configure_logging(log_level)
    prefer_huge_pages()
    enable_memory_retention()
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
