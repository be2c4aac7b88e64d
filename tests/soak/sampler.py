"""One reading of everything that must stay flat."""

import time
from statistics import quantiles

import psutil
from cassandra.query import SimpleStatement

from taskservice.stores.cassandra.schema import TABLES


class Sampler:
    def __init__(self, fleet, probes: set[str], session, server_pid: int):
        self._fleet, self._probes, self._session = fleet, probes, session
        self._nodes = [psutil.Process(node.pid) for node in fleet.nodes]
        self._server = psutil.Process(server_pid)
        self._last = time.time()
        for process in (*self._nodes, self._server):
            process.cpu_percent()  # each call gives the use since the one before

    def sample(self) -> dict[str, float]:
        return {
            "memory of the largest node, MiB": max(node.memory_info().rss for node in self._nodes) / 2**20,
            "threads of all nodes": sum(node.num_threads() for node in self._nodes),
            "files open in all nodes": sum(node.num_fds() for node in self._nodes),
            "cpu of all nodes, % of a core": sum(node.cpu_percent() for node in self._nodes),
            "cpu of the server, % of a core": self._server.cpu_percent(),
            **self._lateness(),
            **{f"rows in {table}": self._live_rows(table) for table in TABLES},
        }

    def _lateness(self) -> dict[str, float]:
        since, self._last = self._last, time.time()
        starts = (line for node in self._fleet.nodes for line in node.lines("start") if line.at > since)
        millis = [(line.at - line.slice.timestamp()) * 1000 for line in starts if line.task in self._probes]
        cuts = quantiles(millis, n=100, method="inclusive") if len(millis) > 1 else [float("inf")] * 99
        return {"lateness at the median, ms": cuts[49], "lateness at the 99th percentile, ms": cuts[98]}

    def _live_rows(self, table: str) -> int:
        # In one page, so that the server's log shows it without a WHERE and it can be told from the product's reads.
        column = TABLES[table][0].split()[0]
        return len(
            self._session.execute(SimpleStatement(f"SELECT {column} FROM {table}", fetch_size=None)).current_rows
        )
