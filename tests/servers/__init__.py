"""Real database servers for tests, on loopback."""
