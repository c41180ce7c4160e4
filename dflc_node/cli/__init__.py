"""Argument parsing and printing. A command imports what it needs itself, so `--help` is quick."""
