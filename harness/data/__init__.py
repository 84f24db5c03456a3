"""Data sources, tables, splits and the leakage check."""
