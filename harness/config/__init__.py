"""Validated settings: recipes, engines, training and hardware."""
