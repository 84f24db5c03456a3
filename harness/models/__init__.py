"""Model loading, pruning and inference wrappers."""
