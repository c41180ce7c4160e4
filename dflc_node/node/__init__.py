"""The daemon: one process that trains, votes, stores and serves."""
