"""Options that only a real server can confirm."""

import logging
import ssl
import subprocess
import uuid

import pytest
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile, NoHostAvailable
from cassandra.query import dict_factory

from taskservice import SchemaError, StoreError, Task, TaskService
from tests.servers.cassandra import LocalCluster
from tests.stores.support import SECRET, failure, schema_statements
from tests.support import wait_until


def runs_a_job(*url, **options):
    with TaskService(*url, **options) as service:
        service.handler("work")(lambda run: "done")
        id = service.enqueue(Task("work", unique_key="key")).run().id
        service.tick()
        return service.get(id).result == "done"


@pytest.fixture(scope="module")
def datacenter(cql):
    return cql.execute("SELECT data_center FROM system.local").one()[0]


def test_keywords_create_a_keyspace_whose_shards_are_then_fixed(cql, datacenter):
    keyspace = f"test_{uuid.uuid4().hex[:12]}"
    where = {"contact_points": list(cql.cluster.contact_points), "port": cql.cluster.port, "keyspace": keyspace}
    try:
        with TaskService(**where, datacenter=datacenter, replication={datacenter: 1}, shards=3) as service:
            ids = [task.id for task in service.enqueue_many([Task("other")] * 20).run()]
        with TaskService(**where, consistency="quorum") as service:
            assert [job.id for job in service.jobs()] == ids
        query = "SELECT replication FROM system_schema.keyspaces WHERE keyspace_name = %s"
        assert dict(cql.execute(query, [keyspace]).one()[0]) == {
            "class": "org.apache.cassandra.locator.NetworkTopologyStrategy",
            datacenter: "1",
        }
        assert {row.shard for row in cql.execute(f"SELECT shard FROM {keyspace}.tasks")} == {0, 1, 2}
    finally:
        cql.execute(f"DROP KEYSPACE IF EXISTS {keyspace}")


def test_a_datacenter_that_does_not_exist_is_named(cassandra_url):
    with pytest.raises(StoreError, match="atlantis"):
        TaskService(cassandra_url, datacenter="atlantis").ping()


def test_more_replicas_than_servers_are_refused_before_a_keyspace_is_made(cassandra_server, cql):
    keyspace = f"test_{uuid.uuid4().hex[:12]}"
    try:
        with pytest.raises(StoreError, match="replication"):
            TaskService(cassandra_server.url(keyspace), replication=99).ping()
        assert not cql.execute("SELECT * FROM system_schema.keyspaces WHERE keyspace_name = %s", [keyspace]).one()
    finally:
        cql.execute(f"DROP KEYSPACE IF EXISTS {keyspace}")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("style", ["profiles", "legacy settings"])
def test_an_existing_session_is_used_and_left_as_it_was(cassandra_url, cql, keyspace, style):
    profiles = {EXEC_PROFILE_DEFAULT: ExecutionProfile(row_factory=dict_factory)} if style == "profiles" else None
    with Cluster(cql.cluster.contact_points, cql.cluster.port, execution_profiles=profiles) as cluster:
        session = cluster.connect(keyspace)
        if not profiles:
            session.row_factory = dict_factory
        assert runs_a_job(session=session)
        assert session.execute("SELECT COUNT(*) FROM tasks").one() == {"count": 1}
        with pytest.raises(ValueError, match="tls does not apply to a session"):
            TaskService(session=session, tls=True)


class SecuredCluster(LocalCluster):
    """A server that wants TLS, a client certificate, a password and permissions."""

    def __init__(self, folder):
        super().__init__(heap="512M")
        self.cert, self.key = folder / "cert.pem", folder / "key.pem"
        subject = ["-subj", "/CN=tests", "-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-keyout", self.key, "-out", self.cert]
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", *subject, *files],
            check=True,
            capture_output=True,
        )

    def context(self):
        context = ssl.create_default_context(cafile=self.cert)
        context.load_cert_chain(self.cert, self.key)
        return context

    def _config(self, i):
        certificate = self.cert.read_text()
        pems = {"private_key": self.key.read_text() + certificate, "trusted_certificates": certificate}
        factory = {"class_name": "org.apache.cassandra.security.PEMBasedSslContextFactory", "parameters": pems}
        return super()._config(i) | {
            "authenticator": "PasswordAuthenticator",
            "authorizer": "CassandraAuthorizer",
            "client_encryption_options": {"enabled": True, "require_client_auth": True, "ssl_context_factory": factory},
        }


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """The server, with a schema that its administrator made and a role that may only read and write it."""
    with SecuredCluster(tmp_path_factory.mktemp("tls")) as server:

        def connect():
            administrator = PlainTextAuthProvider("cassandra", "cassandra")
            cluster = Cluster(server.hosts, server.port, auth_provider=administrator, ssl_context=server.context())
            try:
                return cluster.connect()
            except NoHostAvailable:  # the first role appears shortly after the start
                return None

        session = wait_until(connect)
        for statement in [
            *schema_statements(server.url("tasks"), {"replication": 1}),
            f"CREATE ROLE app WITH PASSWORD = '{SECRET}/@' AND LOGIN = true",
            "GRANT SELECT ON KEYSPACE tasks TO app",
            "GRANT MODIFY ON KEYSPACE tasks TO app",
        ]:
            session.execute(statement, timeout=60)
        session.cluster.shutdown()
        yield server


def test_a_role_without_ddl_rights_works_over_tls(secured, caplog):
    caplog.set_level(logging.DEBUG)
    files = f"tls_ca={secured.cert}&tls_cert={secured.cert}&tls_key={secured.key}"
    assert runs_a_job(f"cassandra://app:{SECRET}%2F%40@127.0.0.1:{secured.port}/tasks?{files}")
    assert runs_a_job(secured.url("tasks"), username="app", password=f"{SECRET}/@", ssl_context=secured.context())
    assert SECRET not in caplog.text


def test_each_way_of_failing_to_get_in_is_named(secured, caplog):
    caplog.set_level(logging.DEBUG)
    url, tls = secured.url("tasks"), {"ssl_context": secured.context()}
    login = {"username": "app", "password": f"{SECRET}/@"}
    failures = {
        "password are incorrect": TaskService(url, username="app", password=SECRET, **tls),
        "requires authentication": TaskService(url, **tls),
        "certificate verify failed": TaskService(url, tls=True, **login),
        "no CREATE permission": TaskService(secured.url("other"), **login, **tls),
    }
    for cause, service in failures.items():
        text = failure(service.ping)
        assert cause in text
        assert SECRET not in text + caplog.text
    with pytest.raises(SchemaError, match="taskservice migrate"):
        TaskService(secured.url("other"), create_schema=False, **login, **tls).ping()
