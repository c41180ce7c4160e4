"""Whole clusters on one machine: the Python API, its supervisor, the view, demo and report."""
