"""Feeds the replica and carries out its steps. `driver.py` has the loop."""
