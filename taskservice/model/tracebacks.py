"""Reading the tracebacks that the ledger keeps as text."""

import re
from itertools import pairwise

_CHAINING = r"(?:The above exception was the direct cause|During handling of the above exception).*"
_CHAINED = re.compile(rf"\n\n{_CHAINING}\n\n")
# Frames are indented, so they never match.
_CLASS_LINE = re.compile(r"(?!Traceback:)[\w.<>]+(?::.*)?")
# The lines of an exception group are behind a bar, which is indented further for each level of members.
_IN_GROUP = re.compile(r"( +)\|(?: |$)(.*)")
_GROUP_RULE = re.compile(r" +\+")
_FRAME = re.compile(r'(?: +\| )?  File "')
# The line that follows a cut is a fragment.
_CUT = re.compile(r"\n\[\.\.\.\]\n.*\n?")
_LONGEST_SUMMARY = 300


def error_classes(traceback: str) -> list[str]:
    """The class of the exception that ended a run and, for a group, those of its members at any depth.

    Each has its module, if it has one. Causes do not count.
    """
    return [_class_of(line) for _, line in _exceptions(traceback)]


def summary(traceback: str) -> str:
    """That exception's class and the first line of its message. A group's own say little, so a member stands for it."""
    if not (found := _exceptions(traceback)):
        return traceback.strip().partition("\n")[0][:_LONGEST_SUMMARY]
    members = [line for (depth, line), (following, _) in pairwise([*found, (0, "")]) if following <= depth]
    first, outermost = members[0][:_LONGEST_SUMMARY], found[0][1]
    if outermost == members[0]:
        return first
    return f"{first} (in {_class_of(outermost)}{', with others' * (len(members) > 1)})"


def _class_of(line: str) -> str:
    return line.partition(":")[0]


def _exceptions(traceback: str) -> list[tuple[int, str]]:
    """The depth and the first line of the last exception of a chain, and then of its members."""
    lines = _last_of_chain(traceback)
    if not _is_group(lines):
        after_frames = (index for index in range(len(lines)) if index == 0 or lines[index - 1].startswith(" "))
        start = next((index for index in after_frames if _CLASS_LINE.fullmatch(lines[index])), None)
        return [] if start is None else [(0, _first_line(lines[start:]))]
    found: list[tuple[int, str]] = []
    is_in_message = False
    for line in lines:
        if _GROUP_RULE.match(line):
            is_in_message = False
        elif inside := _IN_GROUP.match(line):
            depth, text = len(inside[1]), inside[2].rstrip()
            if re.fullmatch(_CHAINING, text):
                # What came before was only the cause of a member, and goes with any members of its own.
                while found and found[-1][0] >= depth and found.pop()[0] > depth:
                    pass
                is_in_message = False
            elif not is_in_message and _CLASS_LINE.fullmatch(text):
                found.append((depth, text))
                is_in_message = True
    return found


def _last_of_chain(traceback: str) -> list[str]:
    head, *rest = (part.split("\n") for part in _CUT.split(_CHAINED.split(traceback)[-1], maxsplit=1))
    tail = rest[0] if rest else []
    # If the frames go on after a cut, the end of the cause may have been cut out, and the head may be about the cause.
    if any(map(_FRAME.match, tail[:4])) and not (_is_group(head) and _is_group(tail)):
        return tail
    return head + tail


def _is_group(lines: list[str]) -> bool:
    return bool(_IN_GROUP.match(lines[0]) or _GROUP_RULE.match(lines[0]))


def _first_line(lines: list[str]) -> str:
    """A message may start with a line break."""
    first = lines[0].rstrip()
    if first != f"{_class_of(first)}:":
        return first
    return f"{first} {next(filter(None, map(str.strip, lines[1:])), '')}".rstrip()
