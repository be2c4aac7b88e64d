"""Reading the tracebacks that the ledger keeps as text."""

import re

_CHAINED = re.compile(r"\n\n(?:The above exception was the direct cause|During handling of the above exception).*\n\n")
# Frames are indented, and an exception group's own lines are behind a bar. The line after a cut is a fragment.
_CLASS_LINE = re.compile(r"(?<!\[\.\.\.\]\n)^(?:  \| )?(([\w.<>]+)(?::.*|$))", re.MULTILINE)
_LONGEST_SUMMARY = 300


def error_class(traceback: str) -> str:
    """The class of the exception that ended a run, with its module if it has one. Its causes do not count."""
    found = _CLASS_LINE.search(_CHAINED.split(traceback)[-1])
    return found[2] if found else ""


def summary(traceback: str) -> str:
    """That class, and the first line of its message."""
    found = _CLASS_LINE.search(_CHAINED.split(traceback)[-1])
    return (found[1] if found else traceback.strip().partition("\n")[0])[:_LONGEST_SUMMARY]
