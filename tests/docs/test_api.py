"""docs/api.md against the code."""

import dataclasses
import importlib
import inspect
import re
from typing import Never

import pytest

from taskservice import Retry, Task, TaskService
from tests.docs.pages import ROOT, tokens

MODULES = ["taskservice", "taskservice.testing", "taskservice.dashboard", "taskservice.metrics"]
PUBLIC = {name: getattr(module, name) for module in map(importlib.import_module, MODULES) for name in module.__all__}


@pytest.fixture(scope="module")
def spans():
    """Everything that the page writes as inline code."""
    children = (child for token in tokens(ROOT / "docs/api.md") for child in token.children or ())
    return [child.content for child in children if child.type == "code_inline"]


def members(kind):
    names = {name for name in dir(kind) if not any(hasattr(base, name) for base in (BaseException, tuple))}
    names |= {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    return {name for name in names if not name.startswith("_")}


def signature(name, function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and parameter.annotation is not Never
    ]
    return f"{name}{inspect.Signature(parameters)}".replace("'", '"').replace("datetime.", "")


def test_every_public_name_and_attribute_is_there(spans):
    words = set(re.findall(r"\w+", " ".join(spans)))
    wanted = set(PUBLIC) | {member for kind in PUBLIC.values() if inspect.isclass(kind) for member in members(kind)}
    assert sorted(wanted - words) == []


def test_signatures_and_defaults_are_those_of_the_code(spans):
    methods = {name: getattr(TaskService, name) for name in members(TaskService)}
    functions = {name: value for name, value in (methods | PUBLIC).items() if inspect.isfunction(value)}
    wanted = [signature(*item) for item in (functions | {"TaskService": TaskService, "Retry": Retry}).items()]
    assert sorted(set(wanted) - set(spans)) == []


def test_every_option_of_a_task_has_its_default(spans):
    options = inspect.signature(Task).parameters.values()
    wanted = [f"{option.name}={option.default!r}".replace("'", '"') for option in options if option.name != "handler"]
    assert [option for option in wanted if option not in spans] == []
