"""Outcome matrices, intervals and paired tests."""
