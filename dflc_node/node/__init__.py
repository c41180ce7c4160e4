"""The running daemon: one process that votes, stores and serves, and has its task trained."""
