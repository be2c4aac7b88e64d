"""`taskservice demo`: three node processes, one failure, two kills, and an audit of what happened."""

from .show import DemoFailed, run_demo

__all__ = ["DemoFailed", "run_demo"]
