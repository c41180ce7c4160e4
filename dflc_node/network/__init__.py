"""Mutually authenticated connections between all members, kept up for as long as a node runs."""
