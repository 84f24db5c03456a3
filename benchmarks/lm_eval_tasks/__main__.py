"""Print this package's directory, for lm-eval's `--include_path`."""

from pathlib import Path

print(Path(__file__).parent)
