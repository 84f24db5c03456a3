"""The format of a run directory."""
