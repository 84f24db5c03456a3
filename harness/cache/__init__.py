"""Fingerprints and the caches keyed by them."""
