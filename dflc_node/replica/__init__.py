"""The protocol across rounds, with no I/O and no clock: the replica, finality and recovery."""
