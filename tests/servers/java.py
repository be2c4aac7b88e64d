"""Find Java, and fetch Cassandra's jars with Maven."""

import fcntl
import os
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from tests.servers.process import ServerError

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "taskservice"

_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>taskservice</groupId><artifactId>cassandra-server</artifactId><version>1</version>
  <dependencies><dependency>
    <groupId>org.apache.cassandra</groupId><artifactId>cassandra-all</artifactId><version>{version}</version>
  </dependency></dependencies>
</project>
"""


class NotInstalled(ServerError):
    pass


@cache
def find_java(major: int) -> Path:
    homes = [os.environ.get("JAVA_HOME"), *sorted(Path("/usr/lib/jvm").glob("*"))]
    candidates = [home and shutil.which("java", path=Path(home, "bin")) for home in homes]
    candidates.insert(1, shutil.which("java"))
    for java in filter(None, candidates):
        banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
        if re.search(rf'version "{major}\b', banner):
            return Path(java)
    raise NotInstalled(
        f"Java {major} was not found in JAVA_HOME, PATH or /usr/lib/jvm. Install it: "
        f"`apt-get install openjdk-{major}-jre-headless`, or set JAVA_HOME to it"
    )


def cassandra_jars(version: str) -> Path:
    """Return the folder with the server's jars, downloading them on first use."""
    jars = CACHE / f"cassandra-{version}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "download.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jars.exists():
            _download(version, jars)
    return jars


def _download(version: str, jars: Path) -> None:
    if not shutil.which("mvn"):
        raise NotInstalled("Maven, which downloads Cassandra, was not found. Install it: `apt-get install maven`")
    with tempfile.TemporaryDirectory(dir=CACHE) as project:
        Path(project, "pom.xml").write_text(_POM.format(version=version))
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=lib"]
        maven = subprocess.run(["mvn", "-B", "-q", *goal], cwd=project, capture_output=True, text=True)
        if maven.returncode:
            raise ServerError(f"Maven could not fetch Cassandra {version}:\n{maven.stdout}{maven.stderr}")
        Path(project, "lib").rename(jars)
