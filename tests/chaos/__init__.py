"""Real faults under steady load: `python -m tests.chaos`."""
