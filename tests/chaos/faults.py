"""The faults. Each is over when its function returns."""

import signal
import sqlite3
import time
from contextlib import contextmanager
from random import Random

from tests.chaos import mysql_faults, postgres_faults
from tests.chaos.stage import Stage
from tests.cluster.fleet import Fleet


def kill_node(stage: Stage) -> None:
    node = stage.victim()
    with stage.excusing("kill", node):
        stage.depart("kill", node)
        node.kill()
    stage.replace(node)


def stop_node(stage: Stage) -> None:
    """This excuses nothing: a graceful stop must repeat no run."""
    node = stage.victim()
    stage.depart("graceful stop", node)
    node.stop()
    stage.replace(node)


def freeze_node(stage: Stage) -> None:
    node = stage.victim()
    with stage.excusing("freeze", node):
        node.freeze()
        holds_all = stage.fleet.is_sqlite and _is_locked(stage.fleet)
        stage.details["froze holding SQLite's write lock"] += holds_all
        with stage.excusing("freeze", None if holds_all else node):
            stage.a_while()
            node.thaw()


def cut_off_node(stage: Stage) -> None:
    node = stage.victim()
    with stage.excusing("cut off", node):
        if node.link and stage.random.random() < 0.5:
            stage.details["cut off silently, with its requests delivered late"] += 1
            node.link.stall()
        else:
            node.cut_off()
        stage.a_while()
        node.reconnect()


def skew_clock_a_little(stage: Stage) -> None:
    """Inside the bound of a fifth of a lease, which excuses nothing."""
    _skew(stage, stage.lease / 6)


def skew_clock_a_lot(stage: Stage) -> None:
    """Past that bound, and either short of the 2 s at which a node on Cassandra stops itself, or past that too."""
    with stage.excusing("skew", skew=True):
        _skew(stage, stage.random.choice([stage.lease / 2, stage.lease + 2]))


def lock_file(stage: Stage) -> None:
    with stage.excusing("locked file"), stage.fleet.file_locked():
        stage.a_while()


def restart_server(stage: Stage) -> None:
    """In good order, or as in a crash, after which the server must replay its log."""
    node, crash = stage.victim(), stage.random.random() < 0.7
    stage.details["stopped the server without a checkpoint"] += crash
    with stage.excusing("server down"):
        stage.servers.stop(signal.SIGQUIT if crash else signal.SIGINT)
        stage.a_while()
        if also := stage.random.random() < 0.5:
            stage.details["killed a node while a server was down"] += 1
            node.kill()
        stage.servers.start()
    if also:
        stage.replace(node)


def kill_server(stage: Stage) -> None:
    _take_down(stage, 1)


def lose_quorum(stage: Stage) -> None:
    _take_down(stage, 2)


def long_outage(stage: Stage) -> None:
    """No node can use the store. Each must say so, stay alive, and catch up afterwards."""
    with stage.excusing("outage"), _store_away(stage):
        began = time.time()
        stage.outlast(stage.outage)
        for node in stage.live:
            if not node.ask("health"):
                stage.violations.append(f"unnoticed: {node.name} was healthy after {stage.outage:g} s of outage")
            if not any(line.at > began for line in node.lines("store_error")):
                stage.violations.append(f"unnoticed: {node.name} reported no error in {stage.outage:g} s of outage")


def restart_everything(stage: Stage) -> None:
    if stage.fleet.is_postgresql or stage.fleet.is_mysql:
        with stage.excusing("server restart"):
            stage.servers.stop()
            stage.servers.start()
    elif stage.servers:
        for server in range(len(stage.servers.hosts)):
            with stage.excusing("server restart"):
                stage.servers.kill(server)
                stage.servers.start_node(server)
    for node in list(stage.live):
        node.stop()
        stage.replace(node)


@contextmanager
def _store_away(stage: Stage):
    if stage.fleet.is_sqlite:
        with stage.fleet.file_locked():
            yield
    elif stage.fleet.is_postgresql or stage.fleet.is_mysql:
        stage.servers.stop()
        yield
        stage.servers.start()
    else:
        for node in stage.live:
            node.cut_off()
        yield
        for node in stage.live:
            node.reconnect()


def _skew(stage: Stage, seconds: float) -> None:
    node = stage.victim()
    node.ask("skew", stage.random.choice([-seconds, seconds]))
    time.sleep(stage.random.uniform(1, 3))
    node.ask("skew", 0)


def _take_down(stage: Stage, count: int) -> None:
    servers, node = stage.random.sample(range(len(stage.servers.hosts)), count), stage.victim()
    with stage.excusing("server down"):
        for server in servers:
            stage.servers.kill(server)
        stage.a_while()
        if also := stage.random.random() < 0.5:
            stage.details["killed a node while a server was down"] += 1
            node.kill()
        stage.servers.start_node(*servers)
    if also:
        stage.replace(node)


def _is_locked(fleet: Fleet) -> bool:
    try:
        with fleet.file_locked(timeout=0.5):
            return False
    except sqlite3.OperationalError:
        return True


# How many of each in a hundred. A server takes long to restart, so its faults are fewer.
_NODE_FAULTS = {
    kill_node: 24,
    freeze_node: 19,
    stop_node: 17,
    cut_off_node: 16,
    skew_clock_a_little: 7,
    skew_clock_a_lot: 9,
    restart_everything: 1,
    long_outage: 1,
}
_ONE_SERVER_FAULTS = {**_NODE_FAULTS, kill_node: 18, freeze_node: 9, stop_node: 14, cut_off_node: 13, restart_server: 8}
MIXES = {
    "postgresql": {
        **_ONE_SERVER_FAULTS,
        postgres_faults.freeze_in_mid_statement: 10,
        postgres_faults.kill_connections: 10,
    },
    "mysql": {**_ONE_SERVER_FAULTS, mysql_faults.freeze_holding_row_locks: 10, mysql_faults.kill_connections: 10},
    "cassandra": {**_NODE_FAULTS, kill_server: 4, lose_quorum: 2},
    "sqlite": {**_NODE_FAULTS, lock_file: 6},
}


def plan(mix: dict, count: int, random: Random) -> list:
    """Every kind once, if `count` allows, and the rest in the proportions of the mix."""
    rest = [fault for fault, share in mix.items() for _ in range(share - 1)] or list(mix)
    faults = random.sample(list(mix), len(mix))
    while len(faults) < count:
        faults += random.sample(rest, len(rest))
    return random.sample(faults[:count], count)
