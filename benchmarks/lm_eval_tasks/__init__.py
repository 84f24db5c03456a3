"""Task definitions for lm-eval. Pass this directory as its `--include_path`."""
