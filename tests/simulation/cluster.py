"""One seed: a troubled time, then a quiet one in which all work must finish, then the verdicts."""

import logging
import traceback
from contextlib import nullcontext
from itertools import count
from random import Random
from typing import NamedTuple
from unittest.mock import patch

from greenlet import getcurrent

from taskservice.api.queues import Queue
from taskservice.api.views import JOB_STATUSES
from taskservice.model import pages
from taskservice.model.record import ENDED, OWING, RECURRING, job_listing
from taskservice.repository.paging import walk_ledger
from taskservice.timing.times import HOUR, SECOND
from tests.checker import Violation, check

from .faults import Faults
from .hosts import Client, Host
from .limits import Limits, limited_queue
from .network import Server
from .programs import Programs, tails
from .step_users import StepUsers
from .step_witness import StepWitness
from .themes import theme_of
from .users import Users
from .witness import Witness
from .world import World

_AN_HOUR = 537_594 * HOUR  # in May 2031
_TROUBLED_FOR = 10 * SECOND
_GLANCE = SECOND // 4
# Overdue work is stuck once nothing has changed for this long. The slowest repair waits 30 s.
_PATIENCE = 45 * SECOND
_MOST_GLANCES = 1400  # enough for the default retries of a job, which take 310 s
_MOST_IDLE_REQUESTS = 80  # a second and queue; a node that expects work polls 50 times


class Result(NamedTuple):
    violations: list[Violation]
    runs: int
    faults: int
    requests: int
    dependent_runs: int
    steps: int


def simulate(seed, trace=None):
    """`trace` is called with a line for each thing that happens."""
    cluster = Cluster(seed, trace)
    was_disabled = logging.root.manager.disable
    logging.disable()
    try:
        # In every other seed, the records' collections count as long at once, and are kept in child rows.
        page_size = patch.object(pages, "PAGE_SIZE", 1 if Random(-seed).random() < 0.5 else pages.PAGE_SIZE)
        with page_size, tails(seed), cluster.server.small_rations() if cluster.theme.rationed else nullcontext():
            return cluster.run()
    finally:
        cluster.world.close()
        logging.disable(was_disabled)


class Cluster:
    def __init__(self, seed, trace):
        self.theme = theme = theme_of(seed)
        random = Random(seed)
        # Agendas and listings are kept by the hour, so many seeds cross into a new one.
        self.world = world = World(random, _AN_HOUR - random.choice([2, 6, 13, 1000]) * SECOND, trace)
        self.lease = random.choice(theme.leases) * SECOND
        self.retention = random.randint(2, 4) * SECOND if theme.short_retention else 1000 * HOUR
        self.queues = {"default": Queue("default", on_error=self._on_error if theme.hooked else None)}
        if theme.limited:
            self.queues["limited"] = Queue("limited", max_concurrency=random.choice([1, 2, 2]))
        if theme.limits:
            self.queues["limited"] = limited_queue(theme, random)
        if theme.batched:
            self.queues["batched"] = Queue("batched", batch_size=3, batch_wait=world.between(0.1, 1))
        self.programs = Programs(self, seed) if theme.steps else None
        witness = StepWitness if theme.steps else Witness
        self.witness = witness(world, self.queues, self.lease, not theme.has_wrong_clocks, theme.graphs)
        if theme.limits:
            self.witness.limits = Limits(world, self.witness, self.queues, self.lease, theme)
        self.server = Server(world, 8 if theme.rationed else random.choice([1, 2, 4]), self.witness.on_change)
        self.faults = Faults(world, theme, self.lease, self.witness)
        # A task whose creator never got an answer runs too, unless its write came ten minutes after its pointer.
        self._keeps_strays = theme.stall[1] < 600 and self.witness.trusts_clocks
        self._size = random.choice(theme.nodes)
        self._numbers = count(1)
        self._hosts = []
        self._down_until = 0
        world.say("seed", f"{seed}: {theme.name}; lease {self.lease / SECOND} s, starting at {world.start}")
        self._users = (StepUsers if theme.steps else Users)(self, _TROUBLED_FOR)

    def run(self):
        world, witness = self.world, self.witness
        for _ in range(world.random.randint(2, 6) if self.theme.events else 0):
            world.after(int(_TROUBLED_FOR * world.random.random()), self._cause_trouble)
        while world.now < world.start + _TROUBLED_FOR and not witness.violations:
            self._glance()
        world.say("seed", "the faults stop")
        self.faults.stop()
        self._users.enqueue_one_more()
        if self._finish_work() and (not self.programs or self._finish_programs()):
            if witness.lineage:
                witness.lineage.check_at_rest()
            witness.check_hooks()
            self._check_idle()
            self._check_reads()
        # A seed that was cut short has work left, which is not lost.
        through = -1 if witness.violations else world.start + 100 * HOUR
        violations = witness.violations + check(witness.history(), through=through, grace=self.lease)
        requests = sum(process.session.requests for process in world.processes)
        dependent_runs = witness.lineage.checked if witness.lineage else 0
        return Result(violations, witness.runs, self.faults.count, requests, dependent_runs, witness.steps)

    def caller(self):
        """A process that makes a user's call: a node, whose threads share one store, or a new client."""
        hosts = self._serving()
        if hosts and not self.theme.clients_only and self.world.chance(0.4):
            return self.world.random.choice(hosts)
        client = Client(self, f"client{next(self._numbers)}")
        if self.faults.active and self.theme.has_wrong_clocks and self.world.chance(0.15):
            self.faults.hit(client, "jump")
        return client

    def during_run(self, id):
        if self.faults.active and self.theme.swaps and self.world.chance(self.theme.swaps):
            self._users.swap_handler(id)

    def crashed(self, name, error):
        self.witness.report("exception", name, "".join(traceback.format_exception(error)))

    def _on_error(self, run, error):
        host = getcurrent().process
        host.sleep(self.world.between(0, self.world.random.choice([0.01, 2])))
        self.faults.around_handler(host)
        self.witness.hook_returned(run)

    def _serving(self):
        self._hosts = [host for host in self._hosts if host.alive]
        return [host for host in self._hosts if not host.node.draining]

    def _glance(self):
        """Replace a missing node, sooner or later, and let a little time pass."""
        world, hosts = self.world, self._serving()
        troubled = self.faults.active
        needs_rare = self.theme.rare_handler and not troubled and not any("rare" in host.handlers for host in hosts)
        if world.now >= self._down_until and (needs_rare or len(hosts) < self._size) and world.chance(0.7):
            rare = needs_rare or (self.theme.rare_handler and world.chance(self.theme.rare_nodes))
            name, workers = f"node{next(self._numbers)}", world.random.choice(self.theme.workers)
            self._hosts.append(Host(self, name, ["common", "rare"][: 1 + rare], workers))
        self._users.retry_dead_calls()
        world.run_for(_GLANCE)

    def _cause_trouble(self):
        world, hosts = self.world, self._serving()
        kind = world.random.choice(self.theme.events)
        if kind == "blackout":
            self._down_until = world.now + world.between(2, 7)
            for host in hosts:
                self.faults.hit(host, "crash")
        elif hosts and kind == "restart":
            world.random.choice(hosts).stop()
        elif hosts:
            self.faults.hit(world.random.choice(hosts), kind)

    def _finish_work(self):
        world, witness = self.world, self.witness
        for _ in range(_MOST_GLANCES):
            if witness.violations:
                return False
            waking = {id: record.wake for id, record in witness.records.items() if record.wake is not None}
            if witness.lineage:
                waking = {id: at for id, at in waking.items() if not witness.lineage.is_resting(witness.records[id])}
            owed = {id: wake for id, wake in waking.items() if id in witness.acknowledged or self._keeps_strays}
            coming = [*owed.values(), *self._users.next_moves(), *self.server.delayed.values()]
            if not coming:
                return True
            # With nothing to do for minutes, the whole cluster sleeps through most of them.
            ahead = min(coming)
            if ahead > world.now + 60 * SECOND and world.now > witness.changed_at + 6 * SECOND:
                self._skip(ahead - world.now - world.random.choice([1, 8]) * SECOND)
            overdue = [id for id, wake in owed.items() if wake < world.now - _PATIENCE]
            if overdue and world.now > witness.changed_at + _PATIENCE:
                for id in overdue:
                    witness.report("stuck", id, f"due for {(world.now - owed[id]) / SECOND} s, and no node takes it")
            self._glance()
        witness.report("stuck", ", ".join(owed), "the work goes on and never ends")
        return False

    def _finish_programs(self):
        """A job may wait for a signal for ever, so each gets the ones that it needs."""
        while self._users.answer_waiting_jobs():
            if not self._finish_work():
                return False
        self.witness.check_at_rest()
        return True

    def _skip(self, duration):
        for host in self._hosts:
            self.faults.hit(host, "freeze", duration)
        self.world.run_for(duration)
        self.witness.changed_at = self.world.now

    def _check_idle(self):
        """Upkeep comes in bursts, so one calm second is enough."""

        def sent(host):
            return host.session.requests - host.session.continued_polls

        busy = self._serving()
        for _ in range(5):
            before = {host: sent(host) for host in busy}
            self.world.run_for(SECOND)
            most = _MOST_IDLE_REQUESTS * len(self.queues)
            if not (busy := [host for host in busy if sent(host) - before[host] > most]):
                return
        self.witness.report("spinning", busy[0].name, f"more than {most} requests a second, with nothing to do")

    def _check_reads(self):
        """What a new client reads must be what the witness saw."""
        witness, client = self.witness, Client(self, "reader")
        for process in self.world.processes:
            process.alive = process is client
        self.faults.latency = 0

        def read():
            for id, record in witness.records.items():
                lines = [line for line, _ in walk_ledger(client.store, record, client.micros())][::-1]
                if lines != witness.ledgers[id] and not self.theme.short_retention:
                    witness.report("ledger_gap", id, f"{len(lines)} lines, not the {len(witness.ledgers[id])} written")
            listings = [job_listing(queue, status) for queue in self.queues for status in JOB_STATUSES]
            # Reading a listing moves the rows that a crash left on it, so a second look must find every task.
            for listing in [*listings, RECURRING, OWING, ENDED]:
                client.store.page(listing, None, 1000)
            for id in sorted(witness.must_be_listed & witness.records.keys()):
                listing = witness.records[id].listing[0]
                if id not in [record.id for record in client.store.page(listing, None, 1000)]:
                    witness.report("unlisted", id, f"the list {listing!r} does not show it")
            if self.programs and not self.theme.short_retention:
                witness.check_listed_steps(client.step_service())

        client.spawn(read)
        self.world.run_for(60 * SECOND)
