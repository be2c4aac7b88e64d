"""Deterministic simulation of the real engine and Cassandra store. Run `python -m tests.simulation --help`."""
