import pytest

from taskservice.engine.running.outcomes import describe
from taskservice.model.tracebacks import error_classes, summary


def raised(error, cause=None, depth=0):
    # Alternating between two lines keeps Python from folding the frames.
    def descend(left):
        if not left:
            raise error from cause
        if left % 2:
            return descend(left - 1)
        return descend(left - 1)

    with pytest.raises(type(error)):
        descend(depth)
    return error


def group(*members):
    return ExceptionGroup("several", members)


@pytest.mark.parametrize(
    ("error", "line", "classes"),
    [
        (OSError("no column\nSELECT x\n       ^"), "OSError: no column", "OSError"),
        (OSError("\n  it starts below"), "OSError: it starts below", "OSError"),
        (OSError('one\n  File "a.py", line 1\nKeyError: two'), "OSError: one", "OSError"),
        (KeyError(), "KeyError", "KeyError"),
        (SyntaxError("bad", ("a.py", 1, 1, "x y")), "SyntaxError: bad", "SyntaxError"),
        (group(OSError("one\nKeyError: two")), "OSError: one (in ExceptionGroup)", "ExceptionGroup OSError"),
        (
            group(group(raised(OSError("deep"))), KeyError()),
            "OSError: deep (in ExceptionGroup, with others)",
            "ExceptionGroup ExceptionGroup OSError KeyError",
        ),
        (
            group(KeyError(), raised(OSError("effect"), raised(group(TypeError())))),
            "KeyError (in ExceptionGroup, with others)",
            "ExceptionGroup KeyError OSError",
        ),
    ],
)
@pytest.mark.parametrize("cause", [None, raised(ValueError("cause")), raised(group(ValueError("cause")))])
def test_an_error_is_its_class_and_first_line(error, cause, line, classes):
    text = describe(raised(error.with_traceback(None), cause))
    assert (summary(text), error_classes(text)) == (line, classes.split())


@pytest.mark.parametrize(
    ("error", "line"),
    [(OSError("last"), "OSError: last"), (group(OSError("last")), "OSError: last (in ExceptionGroup)")],
)
def test_a_cut_does_not_put_the_cause_in_the_place_of_the_error(error, line):
    text = describe(raised(error, raised(ValueError("cause\n" + "x\n" * 3000)), depth=80))
    assert "[...]" in text and "direct cause" not in text
    assert summary(text) == line


def test_text_that_is_no_traceback_gives_its_first_line():
    assert (summary("the lease expired\nlater"), error_classes("the lease expired")) == ("the lease expired", [])
