"""Simple systems that give the others a scale."""
