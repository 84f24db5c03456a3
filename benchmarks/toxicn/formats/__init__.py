"""Reading, repairing and validating quadruple files."""
