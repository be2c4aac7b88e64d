"""cassandra://user:password@host:port,host/keyspace?option=value, and the same as keywords."""

import re
from collections.abc import Mapping
from ssl import SSLContext
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from msgspec import Meta, Struct

from ..options import parse_options

_KEYSPACE = re.compile(r"[a-z][a-z0-9_]{0,47}")
_ESCAPE_HINT = "in a password, write / as %2F, ? as %3F and # as %23"


class Config(Struct):
    contact_points: list[str] | str = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65535)] = 9042
    keyspace: str = "taskservice"
    datacenter: str | None = None
    replication: int | str | dict[str, int] | None = None
    consistency: Literal["local_quorum", "quorum"] = "local_quorum"
    username: str | None = None
    password: str | None = None
    tls: bool = False
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    ssl_context: Any = None
    session: Any = None
    timeout: Annotated[float, Meta(gt=0, le=3600)] = 5.0
    shards: Annotated[int, Meta(ge=1, le=4096)] = 64
    create_schema: bool = True

    def __repr__(self) -> str:
        return f"Config(keyspace={self.keyspace!r})"


def parse_config(address: str, keywords: Mapping[str, object]) -> Config:
    given = {**_url_options(address), **keywords}
    if isinstance(consistency := given.get("consistency"), str):
        given["consistency"] = consistency.strip().lower()
    if "keyspace" not in given and (keyspace := getattr(given.get("session"), "keyspace", None)):
        given["keyspace"] = keyspace
    config = parse_options(given, Config)
    config.keyspace = config.keyspace.strip().lower()
    if not _KEYSPACE.fullmatch(config.keyspace):
        raise ValueError("the keyspace must be a letter, then up to 47 letters, digits or underscores")
    if (config.username is None) != (config.password is None):
        raise ValueError("give a username and a password together")
    if config.ssl_context is not None and not isinstance(config.ssl_context, SSLContext):
        raise TypeError("ssl_context must be an ssl.SSLContext")
    if config.session is not None and not hasattr(config.session, "execute_async"):
        raise TypeError("session must be a cassandra-driver Session")
    config.replication = _replication(config.replication)
    _split_contact_points(config)
    return config


def _url_options(address: str) -> dict[str, object]:
    rest, _, query = address.partition("?")
    authority, _, keyspace = rest.partition("/")
    credentials, at, hosts = authority.rpartition("@")
    # Errors below never quote the URL: a misplaced part of it may be the password.
    if "@" in keyspace or "#" in address or (not at and "@" in query.partition("=")[0]):
        raise ValueError(f"the URL is not valid; {_ESCAPE_HINT}")
    if hosts.strip():
        _endpoints(hosts)
    options: dict[str, object] = dict(parse_qsl(query, keep_blank_values=True))
    if at:
        username, colon, password = credentials.partition(":")
        options["username"] = unquote(username)
        if colon:
            options["password"] = unquote(password)
    if hosts.strip():
        options["contact_points"] = hosts
    if keyspace.strip(" /"):
        options["keyspace"] = keyspace.strip(" /")
    return options


def _endpoints(points: str | list[str]) -> list[tuple[str, int | None]]:
    endpoints = []
    for point in points.split(",") if isinstance(points, str) else points:
        try:
            parts = urlsplit(f"//{point.strip()}")
            host, port = parts.hostname, parts.port
        except ValueError:
            host = port = None
        if point.strip() and (not host or port == 0 or not re.fullmatch(r"[\w.:%-]+", host)):
            raise ValueError(f"a contact point must be host or host:port, with a port to 65535; {_ESCAPE_HINT}")
        if host:
            endpoints.append((host, port))
    if not endpoints:
        raise ValueError("contact_points names no host")
    return endpoints


def _split_contact_points(config: Config) -> None:
    endpoints = _endpoints(config.contact_points)
    ports = {port for _, port in endpoints if port}
    if len(ports) > 1:
        raise ValueError("all contact points must use the same port")
    config.port = ports.pop() if ports else config.port
    config.contact_points = [host for host, _ in endpoints]


def _replication(value: int | str | dict[str, int] | None) -> int | dict[str, int] | None:
    problem = ValueError("replication must be a number from 1 to 99, or pairs such as dc1:3,dc2:3")
    if isinstance(value, str):
        try:
            pairs = [pair.rsplit(":", 1) for pair in value.split(",")]
            value = {name.strip(): int(count) for name, count in pairs} if ":" in value else int(value)
        except ValueError:
            raise problem from None
    counts = list(value.values()) if isinstance(value, dict) else [1 if value is None else value]
    if not counts or not all(1 <= count <= 99 for count in counts):
        raise problem
    return value
