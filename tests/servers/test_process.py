import os
import select
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers.process import ServerError, ServerProcess

OWNER = """
import os, sys
from pathlib import Path
from tests.servers.process import ServerProcess

folder = Path(sys.argv[1])
server = ServerProcess(["sleep", "120"], folder=folder, log=folder / "log", pass_fds=[int(sys.argv[2])])
os._exit(0)
"""


def test_a_server_dies_with_the_process_that_started_it(tmp_path):
    reader, writer = os.pipe()
    command = [sys.executable, "-c", OWNER, tmp_path, str(writer)]
    subprocess.run(command, pass_fds=[writer], cwd=Path(__file__).parents[2], check=True)
    os.close(writer)
    # The server holds the last copy of the pipe, so its death is the end of the file.
    assert select.select([reader], [], [], 60)[0] == [reader]
    os.close(reader)


def test_a_server_that_cannot_start_shows_its_log(tmp_path):
    server = ServerProcess(["sh", "-c", "echo bad setting"], folder=tmp_path, log=tmp_path / "log")
    with pytest.raises(ServerError, match=r"stopped while starting.*\nbad setting"):
        server.wait_for_log("ready")
    server.stop()
