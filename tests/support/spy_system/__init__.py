"""A system that records the calls that the harness makes to it."""
