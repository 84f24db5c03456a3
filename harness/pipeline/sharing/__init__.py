"""The export of a trained system for other people."""
