"""The command line: one module per command. Each imports its implementation lazily, to keep `--help` fast."""
