"""The command as a real process."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support import wait_until

# -P keeps Python from making the current folder importable, which is the command's job.
COMMAND = [sys.executable, "-P", "-m", "taskservice"]


class Process(NamedTuple):
    popen: subprocess.Popen
    log: Path

    @property
    def output(self):
        return self.log.read_text()

    def wait_for(self, text):
        wait_until(lambda: self.popen.poll() is not None or text in self.output)
        assert text in self.output

    def finish(self):
        return self.popen.wait(120)
