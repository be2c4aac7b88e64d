"""A schedule whose slices have durable steps, for the chaos run, and the check that no finished step ran again."""

from taskservice import Task


def tasks(seconds):
    return [Task("work", id="flow", interval=2 * seconds, payload={"steps": True})]


def finished_steps(fleet) -> set[tuple]:
    """The slice, name and result of each step that a handler got past. The result is the token that it ran under."""
    return {(line.slice, *line.text.split()) for line in fleet.lines("stepped")}


def repeated_steps(fleet) -> list[str]:
    starts = fleet.lines("step")
    return [
        f"step repeated: {line.node} began {name!r} of slice {slice} under token {line.token}, after token {token}"
        for slice, name, token in sorted(finished_steps(fleet))
        for line in starts
        if (line.slice, line.text) == (slice, name) and line.token > int(token)
    ]
