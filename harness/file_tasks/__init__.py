"""Tasks that are defined by a user's table or by a task file, with no code."""
