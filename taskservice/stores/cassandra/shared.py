"""Shared values, in the `notes` table. Each write gives its value a new, random version."""

from collections.abc import Collection, Mapping
from random import Random

from ...errors import StoreError
from ..protocols import ABSENT, Versioned
from .cql import Query, Request, Session, request, run_all

_TRIES = 3


def read_shared(session: Session, keys: Collection[str], serial: bool = False) -> dict[str, Versioned]:
    answers = run_all(session, [request(Query.READ_SHARED, key.encode(), serial=serial) for key in keys])
    return {key: Versioned(*rows[0]) if rows else ABSENT for key, rows in zip(keys, answers, strict=True)}


def swap_shared(session: Session, writes: Mapping[str, Versioned], random: Random) -> set[str]:
    versions = {key: random.getrandbits(63) for key in writes}
    swapped, pending = set(), list(writes)
    for _ in range(_TRIES):
        errors = {}
        requests = [_swap_request(key.encode(), *writes[key], versions[key]) for key in pending]
        for key, answer in zip(pending, session.run(requests), strict=True):
            if isinstance(answer, StoreError):
                errors[key] = answer
            elif answer[0][0]:
                swapped.add(key)
        # Healthy servers report a timeout too, when two writers contend and each has reached some of the replicas.
        found = read_shared(session, errors, serial=True)
        swapped.update(key for key in errors if found[key].version == versions[key])
        # While its condition holds, a write may yet apply, so it cannot be called refused.
        if not (pending := [key for key in errors if found[key].version == writes[key].version]):
            return swapped
    raise errors[pending[0]]


def _swap_request(key: bytes, old_version: int | None, value: bytes | None, version: int) -> Request:
    if old_version is None:
        return request(Query.CREATE_SHARED, key, version, value)
    if value is None:
        return request(Query.DELETE_SHARED, key, old_version)
    return request(Query.UPDATE_SHARED, version, value, key, old_version)
