"""Safety metrics and threshold selection."""
