"""What the node image runs. Replace it with your own handlers."""

import socket
from datetime import UTC, datetime, timedelta

from taskservice import Run, Task, TaskService

service = TaskService()  # Reads TASKSERVICE_URL.


@service.handler("heartbeat")
def heartbeat(run: Run) -> None:
    print(f"{socket.gethostname()} ran {run.task.id} for {run.time_slice:%H:%M:%S}")


# Every node does this at every start; an unchanged definition changes nothing.
for number in range(6):
    task = Task("heartbeat", id=f"heartbeat-{number}", interval=timedelta(seconds=5))
    service.schedule_task(datetime.now(UTC), task).run()
