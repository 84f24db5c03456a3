"""A small multilingual encoder as a guard."""
