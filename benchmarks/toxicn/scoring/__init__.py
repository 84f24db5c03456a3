"""Quadruple matching and metrics."""
