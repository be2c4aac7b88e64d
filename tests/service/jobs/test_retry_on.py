"""`Retry(on=, unless=)`."""

import pytest

from taskservice import Retry, Task, TaskService
from tests.support import START, exported, imported, on

POLICY = Retry(1, wait=0, on=(OSError, KeyError), unless=PermissionError)


def failing(service, error):
    def handler(run):
        raise error

    service.handler("fail")(handler)


@on("sqlite")
@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        (ConnectionResetError(), 2),
        (KeyError(), 2),
        (PermissionError(), 1),
        (ValueError(), 1),
        (type("OSError", (Exception,), {})(), 1),
        (ExceptionGroup("", [OSError(), ExceptionGroup("", [KeyError()])]), 2),
        (ExceptionGroup("", [OSError(), ValueError()]), 1),
    ],
    ids=repr,
)
def test_only_the_named_exceptions_are_tried_again(service, error, attempts):
    failing(service, error)
    service.enqueue(Task("fail", id="job", retry=POLICY))
    service.tick()
    assert (service.get("job").status, service.get("job").attempts) == ("failed", attempts)


def test_it_holds_for_a_queue_a_slice_and_a_step_after_an_export(service, clock, tmp_path):
    with TaskService(f"sqlite:///{tmp_path}/source.db", clock=clock) as source:
        source.queue("default", retry=POLICY)
        source.tick()
        source.enqueue_many([Task("fail", id="job"), Task("step", id="step")]).run()
        source.schedule_task(START, Task("fail", id="slice", interval=3600, retry=POLICY)).run()
        imported(service, exported(source))
    assert service.get("slice").task.retry == POLICY
    failing(service, ValueError())
    service.handler("step")(lambda run: run.step("parse", int, "x"))
    clock.advance(3600)
    service.tick()
    assert (service.get("job").attempts, service.steps("step").items[0].attempts) == (1, 1)
    assert [span.attempts for span in service.get("slice").failed] == [1]


@pytest.mark.parametrize("given", ["KeyError", KeyError(), int, [KeyError, None], None])
def test_anything_but_exception_classes_is_refused(given):
    with pytest.raises(TypeError, match="on takes an exception class"):
        Retry(on=given)
