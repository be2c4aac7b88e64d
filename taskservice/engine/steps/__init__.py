"""Durable steps. Begin with `rules.py`."""
