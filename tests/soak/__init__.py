"""A long run that looks for growth: `python -m tests.soak`."""
