"""The Nodes page: those that are alive, and those that fell silent without shutting down."""

from starlette.requests import Request
from starlette.responses import Response

from ..engine.cluster.membership import read_all_reports, split_reports
from ..service import TaskService, operations
from ..service.monitor import node_info
from .rendering import render


class NodePages:
    def __init__(self, service: TaskService) -> None:
        self._service = service

    def nodes(self, request: Request) -> Response:
        ops = operations(self._service)
        live, silent = split_reports(read_all_reports(ops.store), ops.now())
        nodes = [(node_info(report), report.stats) for report in live]
        return render(request, "nodes.html", nodes=nodes, silent=list(map(node_info, silent)))
