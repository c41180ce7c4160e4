"""Asynchronous common subset, as a state machine with no I/O and no clock.

A round runs one reliable broadcast and one binary agreement per proposer. Inputs are messages,
this node's proposal, finished jobs and timers. What they cause gathers in a `Step`.
"""
