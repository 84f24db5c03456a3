"""Text generation and label scoring: the `Engine` contract and its implementations."""
