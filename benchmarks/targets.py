"""Each scheduler with its store: the servers, and an empty database for every measurement."""

import shutil
import tempfile
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import psycopg
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import Cluster

from benchmarks.child import Child, call_all
from taskservice import TaskService
from taskservice.stores.cassandra.config import parse_config
from taskservice.stores.cassandra.schema import TABLES, stamp_statements
from tests.servers.cassandra import LocalCluster, RunningServer
from tests.servers.mysql import LocalMysql, MysqlServer, mysql_for_tests, run_sql
from tests.servers.postgres import PostgresServer, postgres_for_tests
from tests.servers.process import ServerProcess, free_port
from tests.servers.programs import Program

_REDIS = Program("Redis's server", "redis-server", lambda: shutil.which("redis-server"))
_PRODUCT = "benchmarks.systems.product:Product"
_APSCHEDULER = "synchronous=FULL, 32 MB cache, 16 threads, misfire_grace_time=None; it keeps no history"
_PGQUEUER = "asyncpg, uvloop, batch 500, 1 ms least poll, async handler, durable tables, analysed after loading"
OTHER = "-other"  # ends the name of a target whose product comes from another checkout
# name: (class, store, settings)
SYSTEMS = {
    "sqlite": (_PRODUCT, "sqlite", "defaults: WAL, synchronous=FULL, 16 workers, plain handler, history on"),
    "postgresql": (_PRODUCT, "postgres", "defaults: psycopg 3, 16 workers, plain handler, history on"),
    "mysql": (_PRODUCT, "mysql", "defaults: PyMySQL, 16 workers, plain handler, history on"),
    "cassandra": (_PRODUCT, "cassandra", "defaults: 16 workers, plain handler, history on"),
    "apscheduler": ("benchmarks.systems.aps:APScheduler", "sqlite", f"rollback journal, {_APSCHEDULER}"),
    "apscheduler-wal": ("benchmarks.systems.aps:APSchedulerWal", "sqlite", f"WAL, {_APSCHEDULER}"),
    "pgqueuer": ("benchmarks.systems.pgq:PGQueuer", "postgres", f"one connection, {_PGQUEUER}"),
    "pgqueuer-pool": ("benchmarks.systems.pgq:PGQueuerPool", "postgres", f"four connections, {_PGQUEUER}"),
    "procrastinate": ("benchmarks.systems.procrast:Procrastinate", "postgres", "uvloop, 16 at once, 50 ms poll"),
    "dbos": ("benchmarks.systems.durable:Dbos", "postgres", "queued workflows, no limit on the queue, 50 ms poll"),
    "awa": ("benchmarks.systems.awa_queue:Awa", "postgres", "uvloop, 1,024 at once, claims of 512, 50 ms poll, COPY"),
    "celery": ("benchmarks.systems.brokered:Celery", "redis", "solo pool, prefetch 500, acks_late, no results"),
    "dramatiq": ("benchmarks.systems.brokered:Dramatiq", "redis", "16 threads, prefetch 500, 50 ms poll, no results"),
}


@dataclass
class Target:
    name: str
    system: str
    store: "Sqlite | Cassandra | Postgres | Mysql | Redis"
    settings: str
    checkout: Path | None = None
    # Seconds for each task. Guesses at first, then as measured; they only set how far ahead work is due.
    load_time: float = 0.0002
    run_time: float = 0.0001
    margin: float = 0.4  # seconds for a worker to start
    _children: list = field(default_factory=list)

    @property
    def is_product(self):
        return self.system == _PRODUCT

    @property
    def is_slow(self):
        """It takes several synced writes for each job, so it is given fewer."""
        return self.name in ("procrastinate", "dbos", "celery", "dramatiq")

    @property
    def is_cassandra(self):
        return isinstance(self.store, Cassandra)

    @property
    def is_postgresql(self):
        return isinstance(self.store, Postgres)

    @contextmanager
    def fresh(self):
        """An empty store. The processes that `spawn` makes for it end with it."""
        with self.store.empty() as self.url:
            try:
                yield
            finally:
                while self._children:
                    self._children.pop().close()

    def spawn(self, count, system=None):
        children = [Child(system or self.system, self.url, self.checkout) for _ in range(count)]
        self._children += children
        call_all(children, "usage")  # Waits out their imports.
        return children

    def server_cpu(self):
        """Seconds used by the database server, or None if it is not ours to watch."""
        if isinstance(self.store, Sqlite):
            return 0.0
        if self.store.process is None:
            return None
        total = 0.0
        for process in (self.store.process, *self.store.process.children()):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])  # Its own, and that of children that have ended.
        return total


class Sqlite:
    settings = ""

    @contextmanager
    def empty(self):
        with tempfile.TemporaryDirectory(prefix="taskservice-bench-") as folder:
            yield f"sqlite:///{folder}/bench.db"


class Cassandra:
    def __init__(self, stack, options):
        self.process = None
        if options.cassandra:
            server = RunningServer(options.cassandra)
        else:
            cluster = LocalCluster(
                paxos=options.paxos, commitlog_sync=options.commitlog, heap="2G", warm_up=options.jit == "c2"
            )
            server = stack.enter_context(cluster)
            self.process = psutil.Process(server.pid(0))
        self._keyspace = f"bench_{uuid.uuid4().hex[:12]}"
        self.url = server.url(self._keyspace)
        config = parse_config(self.url.removeprefix("cassandra://"), {})
        login = PlainTextAuthProvider(config.username, config.password) if config.username else None
        driver = Cluster(config.contact_points, config.port, auth_provider=login, schema_metadata_enabled=False)
        self._session = stack.enter_context(driver).connect()
        self._session.default_timeout = 120
        stack.callback(self._session.execute, f"DROP KEYSPACE IF EXISTS {self._keyspace}")
        with TaskService(self.url) as service:
            service.ping()
        self._is_for_older = bool(options.against)
        found = dict(self._session.execute("SELECT name, value FROM system_views.settings"))
        version = self._session.execute("SELECT release_version FROM system.local").one()[0]
        self.is_durable = found["commitlog_sync"] != "periodic"
        self.settings = f"Cassandra {version}, commitlog_sync={found['commitlog_sync']}, Paxos {found['paxos_variant']}"
        if self.process:
            self.settings += f", one server with a 2 GB heap and the {options.jit.upper()} compiler"

    @contextmanager
    def empty(self):
        if self._is_for_older:  # An older release refuses a newer schema, and this one migrates an older one.
            self._session.execute(f"UPDATE {self._keyspace}.settings SET version = 1 WHERE name = 'schema' IF EXISTS")
        try:
            yield self.url
        finally:
            # Afterwards, so that no compaction runs beside the next measurement.
            tables = [f"{self._keyspace}.{table}" for table in TABLES if table != "settings"]
            for future in [self._session.execute_async(f"TRUNCATE {table}") for table in tables]:
                future.result()
            self._session.execute(stamp_statements(self._keyspace, 0)[0])


class Postgres:
    def __init__(self, stack, options):
        server = PostgresServer(options.postgres) if options.postgres else stack.enter_context(postgres_for_tests())
        database = f"bench_{uuid.uuid4().hex[:12]}"
        self.url, admin = (server.url(name).replace("+psycopg", "", 1) for name in (database, "postgres"))
        stack.callback(_execute, admin, f"DROP DATABASE {database} WITH (FORCE)")
        with psycopg.connect(self.url) as connection:
            names = "server_version", "fsync", "synchronous_commit"
            version, fsync, commit = (connection.execute(f"SHOW {name}").fetchone()[0] for name in names)
            is_ours = connection.info.backend_pid in {child.pid for child in psutil.Process().children(recursive=True)}
            self.process = psutil.Process(connection.info.backend_pid).parent() if is_ours else None
        self.settings = f"PostgreSQL {version.split()[0]}, fsync={fsync}, synchronous_commit={commit}"

    @contextmanager
    def empty(self):
        try:
            yield self.url
        finally:
            _execute(self.url, "DROP SCHEMA IF EXISTS public, awa CASCADE; CREATE SCHEMA public")


class Mysql:
    def __init__(self, stack, options):
        server = self._server = MysqlServer(options.mysql) if options.mysql else stack.enter_context(mysql_for_tests())
        self.process = psutil.Process(server.pid) if isinstance(server, LocalMysql) else None
        self._database = f"bench_{uuid.uuid4().hex[:12]}"
        self.url = server.url(self._database)
        stack.callback(run_sql, server.admin, f"DROP DATABASE {self._database}")
        names = (
            "innodb_flush_log_at_trx_commit",
            "innodb_doublewrite",
            "log_bin",
            "sync_binlog",
            "innodb_buffer_pool_size",
        )
        found = dict(run_sql(server.admin, "SHOW GLOBAL VARIABLES"))
        product = f"{'MariaDB' if 'MariaDB' in found['version'] else 'MySQL'} {found['version'].partition('-')[0]}"
        self.settings = ", ".join([product, *(f"{name}={found[name]}" for name in names)])

    @contextmanager
    def empty(self):
        try:
            yield self.url
        finally:
            self._server.empty(self._database)


class Redis:
    settings = "Redis, appendfsync always"
    process = None

    def __init__(self, stack, options):
        self._program = _REDIS.path()

    @contextmanager
    def empty(self):
        port = free_port(["127.0.0.1"])
        command = [self._program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        command += ["--appendonly", "yes", "--appendfsync", "always"]
        with tempfile.TemporaryDirectory(prefix="taskservice-bench-") as folder:
            server = ServerProcess(command, folder=Path(folder), log=Path(folder, "log"))
            try:
                server.wait_for_log("Ready to accept connections")
                yield f"redis://127.0.0.1:{port}"
            finally:
                server.stop()


def _execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


def open_targets(stack: ExitStack, names, options):
    """Start the servers that these systems need. They stop when `stack` closes."""
    stores = {"sqlite": Sqlite()}
    servers = {"cassandra": Cassandra, "postgres": Postgres, "mysql": Mysql, "redis": Redis}
    targets = {}
    for name in names:
        system, kind, settings = SYSTEMS[name.removesuffix(OTHER)]
        checkout = options.against.resolve() if name.endswith(OTHER) else None
        if kind not in stores:
            stores[kind] = servers[kind](stack, options)
        store = stores[kind]
        # Figures from a server that acknowledges before it syncs are kept apart.
        label = (
            name.replace("cassandra", "cassandra-periodic") if kind == "cassandra" and not store.is_durable else name
        )
        targets[name] = Target(label, system, store, "; ".join(filter(None, [settings, store.settings])), checkout)
        if name == "dbos":  # it stores jobs one at a time, and takes seconds to start
            targets[name].load_time, targets[name].margin = 0.004, 2
    return targets
