"""The heartbeats that dead nodes leave in the store."""

from taskservice.engine.cluster.membership import read_all_reports
from taskservice.service import components
from tests.dashboard.support import text_of


def test_a_crash_loop_leaves_only_its_latest_traces(make_service, clock, viewer, client):
    names = []
    for _ in range(13):
        clock.advance(60)
        node = make_service(clock=clock)
        node.tick()
        names.append(node.node)
    assert {report.node for report in read_all_reports(components(viewer).store)} == set(names[2:])
    live, _, silent = text_of(client.get("/nodes")).partition("Silent nodes")
    assert names[-1] in live and [word for word in silent.split() if word in names] == names[-2:1:-1]
