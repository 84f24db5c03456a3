"""A prompted model as a guard."""
