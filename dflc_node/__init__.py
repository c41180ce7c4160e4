"""Federated learning with no server: Byzantine consensus on one bit-identical model."""
