"""Plots, tables and progress bars."""
