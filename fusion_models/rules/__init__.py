"""Fusion rules that need no training."""
