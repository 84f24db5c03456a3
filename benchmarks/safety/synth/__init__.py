"""Synthetic training requests: generation, cleaning and review."""
