from datetime import timedelta

from taskservice import Task, TaskService
from taskservice.service import components
from tests.support import START, at, exported, imported, on

from .support import DAY, on_all, run_for, statuses, why

HOUR = timedelta(hours=1)


def hourly(service, handler, **options):
    service.handler("task")(handler)
    service.schedule_task(START, Task("task", id="task", interval=HOUR, **options)).run()


def step(run, effects, name):
    return run.step(name, effects, f"{name}@{run.time_slice:%H}")


def test_each_slice_has_its_own_steps_and_later_ones_wait_for_a_sleeper(service, clock, effects):
    hourly(service, lambda run: (step(run, effects, "a"), run.sleep("nap", 1.5 * HOUR), step(run, effects, "b")))
    run_for(service, clock, 2 * HOUR)
    assert (effects, why(service, "task")) == (["a@14"], ["sleeping"])
    run_for(service, clock, HOUR / 2)
    assert effects == ["a@14", "b@14", "a@15"]
    assert set(statuses(service, "task", at("14:00")).values()) == {"succeeded"}
    assert statuses(service, "task") == {"a": "succeeded", "nap": "waiting"}
    service.trigger("task", time_slice=at("15:00"))
    service.tick()
    assert effects[3:] == ["b@15"]


def test_a_failed_step_is_tried_again_at_the_replay_and_a_backfill_starts_afresh(service, clock, effects):
    effects.failures["b@14"] = 2
    hourly(service, lambda run: [step(run, effects, name) for name in "ab"], max_attempts=2, until=at("14:00"))
    run_for(service, clock, DAY)
    assert (effects, statuses(service, "task")) == (["a@14", "b@14", "b@14"], {"a": "succeeded", "b": "failed"})
    service.retry("task")
    service.tick()
    service.backfill("task", at("14:00"), at("14:00"))
    service.tick()
    assert effects[3:] == ["b@14", "a@14", "b@14"]


@on_all
def test_a_slice_waits_for_its_children(service, clock):
    results = []
    service.handler("child")(lambda run: run.receive("go"))
    hourly(service, lambda run: results.append(run.call("one", Task("child"))))
    run_for(service, clock, 3 * HOUR)
    assert why(service, "task") == ["children", "signal"]
    assert service.history("task").items[1].reason == "waits for its children"
    service.send(service.steps("task").items[0].children[0], "go", 7)
    service.tick()
    assert results == [7]
    [child] = service.steps("task").items[0].children
    service.give_up("task", at("15:00"))
    assert service.get(child).status == "cancelled"


@on("sqlite")
def test_a_sleeping_slice_starts_afresh_when_its_input_changes(service, clock, effects):
    service.handler("up")(lambda run: None)
    service.schedule_task(START, Task("up", id="up", interval=HOUR)).run()
    hourly(service, lambda run: (step(run, effects, "read"), run.sleep("nap", 600)), after=["up"])
    run_for(service, clock, HOUR)
    service.backfill("up", at("14:00"), at("14:00"))
    service.tick()
    assert effects == ["read@14", "read@14"]


@on("sqlite")
def test_a_slice_cannot_wait_for_a_signal(service, clock):
    hourly(service, lambda run: run.receive("go"))
    run_for(service, clock, HOUR)
    assert "only a job can be sent one" in service.history("task").items[0].error


@on_all
def test_the_steps_of_past_slices_leave_the_task_and_move_with_its_history(service, clock, tmp_path):
    hourly(service, lambda run: [run.step(str(number), int, number) for number in range(20)], until=at("15:00"))
    run_for(service, clock, DAY)
    assert components(service).store.read(["task"])["task"].journals == ()
    steps = service.steps("task", at("14:00"))
    assert [step.result for step in steps] == list(range(20))
    with TaskService(f"sqlite:///{tmp_path}/target.db", clock=clock) as target:
        imported(target, exported(service))
        assert target.steps("task", at("14:00")) == steps
        assert len(target.steps("task")) == 20
