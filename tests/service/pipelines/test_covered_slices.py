"""`run.inputs` of a slice."""

from taskservice import SliceRange, Task
from taskservice.testing import make_run
from tests.support import at, on


def test_it_has_the_slices_of_each_task_that_have_succeeded(graph, service):
    graph.add("m", 20)
    graph.add("early", cron="30 13 * * *")
    graph.add("joins", 20, start="13:30")
    graph.add("h", 60, after=["m", "early", "joins"])
    graph.tick("14:00")
    assert list(graph.last("h").inputs.items()) == [
        ("m", SliceRange(at("13:20"), at("14:00"), 3)),
        ("early", SliceRange(at("13:30"), at("13:30"), 1)),
        ("joins", SliceRange(at("13:40"), at("14:00"), 2)),
    ]
    graph.tick("15:00")
    assert graph.last("h").inputs["early"] == SliceRange(at("13:30"), at("13:30"), 1)


@on("sqlite")
def test_a_gap_is_not_counted_and_a_task_with_no_success_is_left_out(graph, service):
    graph.add("gone", 20, until=at("13:20"))
    graph.add("m", 20, start="14:00", max_attempts=1)
    graph.add("h", 60, start="14:00", after=["m", "gone"])
    graph.failures["m@14:40"] = 1
    graph.tick("15:00")
    service.forget("m")
    assert graph.tick() == "h@15:00"
    assert graph.last("h").inputs == {"m": SliceRange(at("14:20"), at("15:00"), 2)}
    assert graph.missing("h") == {"m": [("14:40", "14:40")], "gone": [("14:20", "15:00")]}


def note_inputs(run):
    with open(run.task.payload, "w") as file:
        file.write(repr(run.inputs))


@on("sqlite")
def test_a_worker_process_gets_it(graph, service, tmp_path):
    service.queue("apart", executor="process")
    service.handler("note")(note_inputs)
    graph.add("m", 20)
    task = Task("note", id="h", queue="apart", interval=3600, after=["m"], payload=str(tmp_path / "seen"))
    service.schedule_task(at("13:00"), task).run()
    graph.tick("14:00")
    assert (tmp_path / "seen").read_text() == repr({"m": SliceRange(at("13:20"), at("14:00"), 3)})


def test_make_run_takes_it():
    inputs = {"m": SliceRange(at("13:20"), at("14:00"), 3)}
    assert make_run(Task("work", interval=3600, after=["m"]), inputs=inputs).inputs == inputs
