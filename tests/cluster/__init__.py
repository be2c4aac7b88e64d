"""Tests on real node processes, and the harness that the chaos and soak runs share."""
