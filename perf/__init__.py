"""Benchmarks of the harness against reference implementations. `make bench` runs them."""
