"""Misbehaviours, each a wrapper round a seam of an honest node."""
