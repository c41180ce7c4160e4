"""Flower's clients and apps as tasks. Only `app` and `server` import Flower itself."""
