"""What is measured: one package a task family."""
