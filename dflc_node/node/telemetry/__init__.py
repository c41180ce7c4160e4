"""Metrics, logs and HTTP. They watch the node, and decide nothing."""
