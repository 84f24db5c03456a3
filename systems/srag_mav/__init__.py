"""SRAG-MAV: two-stage extraction with self-retrieval and accumulated voting."""
