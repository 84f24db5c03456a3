"""The registered safety tasks. The entry point of a task file is its path."""

from pathlib import Path

COLD = Path(__file__).with_name("cold.yaml")
XSTEST = Path(__file__).with_name("xstest.yaml")
