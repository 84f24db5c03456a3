"""What is measured on the tasks: one package a system."""
