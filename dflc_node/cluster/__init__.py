"""Whole clusters on one machine: the supervisor, the live view, the demo and the report."""
