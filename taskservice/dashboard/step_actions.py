"""The actions on a job's steps: sending it a signal, and running it again from one of them."""

from starlette.requests import Request

from ..presenting.parsing import parse_payload
from ..presenting.steps import delivery_notice, forgotten_from, names_of, rewind_effects
from ..presenting.wording import counted
from ..service import TaskService, operations
from ..service.steps import run_mark
from .forms import Form, Question, is_confirmed
from .words import quoted


class StepActions:
    def __init__(self, service: TaskService) -> None:
        self._steps = operations(service).steps

    def send(self, request: Request, form: Form) -> str:
        id, signal, text = request.query_params.get("id", ""), form.get("signal", ""), form.get("value", "")
        value = parse_payload(text, "the value") if text.strip() else None
        return delivery_notice(self._steps.deliver(id, signal, value, None), quoted(id), quoted(signal.strip()))

    def rewind(self, request: Request, form: Form) -> str | Question:
        id, name = request.query_params.get("id", ""), request.query_params.get("step", "")
        record, steps = self._steps.preview_rewind(id, name)
        forgotten = forgotten_from(steps, name)
        count = counted(len(forgotten), "step")
        if is_confirmed(form) and form.get("run") == run_mark(record) and self._steps.rewind(id, name, as_of=record):
            return f"Forgot {count}. {quoted(id)} runs again from {quoted(name)}."
        names, rest = names_of(forgotten)
        preface = "Nothing has been done yet, because the job has run again since you were asked. " * is_confirmed(form)
        return Question(
            f"Run {quoted(id)} again, and forget {count}?",
            f"{preface}These steps{f', {rest},' if rest else ''} are forgotten. {rewind_effects(forgotten)}",
            "Run again",
            tuple(names),
            {"run": run_mark(record)},
        )
