"""Whole runs in one process with no sockets, on the same task, codec, attack and step code."""
