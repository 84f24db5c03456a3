"""The constant baseline of the safety tasks."""
