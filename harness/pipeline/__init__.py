"""The use cases: run, train, dry run, predict, score and compare."""
