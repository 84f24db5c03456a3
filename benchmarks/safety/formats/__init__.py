"""Readers of labelled files and prediction files."""
