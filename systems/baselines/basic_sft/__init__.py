"""Supervised fine-tuning with a single prompt and a single completion per post."""
