"""A guard behind an HTTP endpoint."""
