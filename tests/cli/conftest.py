import json
import subprocess
from typing import NamedTuple

import pytest

from taskservice.cli import main
from tests.cli.processes import COMMAND, Process


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("TASKSERVICE_URL", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. An exception that would be a traceback fails the test."""

    def run(*args, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main([str(arg) for arg in args])
        result = Result(exit.value.code, *capsys.readouterr())
        assert result.code == code, result
        return result

    return run


@pytest.fixture
def operator(cli, url, monkeypatch):
    """`cli`, with the test's store in the environment and its schema made."""
    monkeypatch.setenv("TASKSERVICE_URL", url)
    cli("migrate")
    return cli


@pytest.fixture
def spawn(tmp_path):
    """Starts a command as a process of its own, and ends it afterwards."""
    started = []

    def start(*args, **options):
        log = tmp_path / f"process-{len(started)}.log"
        with log.open("wb") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file} | options
            started.append(Process(subprocess.Popen([*COMMAND, *map(str, args)], **streams), log))
        return started[-1]

    yield start
    for process in started:
        process.popen.kill()
        process.popen.wait()
