"""`connection=` behind a proxy that sends reads to a standby, as Pgpool-II does. The standby is a real one."""

from contextlib import closing

import pytest
from sqlalchemy import make_url

from taskservice import Task, TaskService
from taskservice.stores.sql import adapters, joined
from tests.servers.postgres import LocalPostgres, Standby
from tests.transactions.support import connect


def balanced(primary, standby):
    """Reads go to the standby until the transaction's first other statement."""
    writer, reader = adapters.adapt(primary), adapters.adapt(standby)

    def execute(sql, parameters):
        nonlocal reader
        if not sql.startswith("SELECT") or "set_config" in sql:
            reader = writer
        return reader.execute(sql, parameters)

    return writer._replace(execute=execute)


def test_a_postgresql_standby_is_the_same_database_until_it_is_promoted(monkeypatch):
    with LocalPostgres() as server, TaskService(url := server.url("shop")) as service, Standby(server) as replica:
        replica_url = make_url(url).set(port=replica.port).render_as_string(hide_password=False)
        with closing(connect(url)) as primary, closing(connect(replica_url, autocommit=True)) as standby:
            with monkeypatch.context() as patch:
                patch.setattr(joined, "adapt", lambda connection: balanced(connection, standby))
                service.enqueue(Task("work", id="balanced"), connection=primary)
            primary.commit()
            assert service.get("balanced").status == "waiting"

            # Another store may have the same name and the same table numbers.
            primary.execute("UPDATE taskservice_notes SET value = 'another' WHERE id = 'store-id'")
            with (
                TaskService(replica_url, create_schema=False) as on_standby,
                pytest.raises(ValueError, match="another server"),
            ):
                on_standby.enqueue(Task("work"), connection=primary)
            primary.rollback()

            assert standby.execute("SELECT pg_promote()").fetchone() == (True,)
            with pytest.raises(ValueError, match="another server"):
                service.enqueue(Task("work"), connection=standby)
