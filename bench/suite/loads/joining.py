"""Members that join a group of the consumer protocol one after another: some, and then ten times as many."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .. import interruption, wire
from ..meter import Meter
from ..requests import PATIENCE_SECONDS, compact, varint
from ..rounds import Load, Round, Site
from ..tools import BenchError, polls
from ..topics import Topic

FIND_COORDINATOR, CONSUMER_GROUP_HEARTBEAT = 10, 68
GROUP_KEY = b"\0"
JOIN, LEAVE = 0, -1
COORDINATOR_NOT_READY = (14, 15, 16)
REBALANCE_TIMEOUT_MS = 300_000


@dataclass(frozen=True)
class Joining(Load):
    warm_up_rounds: int = 0
    members: int = 2000
    """In the larger group."""
    partitions: int = 1000

    @contextmanager
    def set_up(self, site: Site) -> Iterator[Round]:
        topic = Topic(site.ports, self.partitions)
        with wire.Link(site.ports[0]) as link:

            def cost(meter: Meter, name: str, count: int) -> float:
                """In microseconds for each member."""
                group, members = _Group(link, topic.name), [str(uuid.uuid4()) for _ in range(count)]
                with meter.window(name) as used:
                    for member in members:
                        group.heartbeat(member, JOIN)
                # Only a member can leave.
                for member in members:
                    group.heartbeat(member, LEAVE)
                return 1e6 * used.cpu_seconds / count

            yield lambda meter: {
                "tenth_cpu_us_per_member": cost(meter, "tenth", max(self.members // 10, 1)),
                "cpu_us_per_member": cost(meter, "", self.members),
            }


class _Group:
    def __init__(self, link: wire.Link, topic: str) -> None:
        """A new one. It returns once the coordinator has been loaded."""
        self._link, self._topic, self._id = link, topic, compact(uuid.uuid4().hex.encode())
        link.send(wire.frame(FIND_COORDINATOR, 3, self._id + GROUP_KEY))
        link.receive()
        for _ in polls(PATIENCE_SECONDS, 0.05):
            if self._call("nobody", LEAVE) not in COORDINATOR_NOT_READY:
                return
        raise BenchError(f"the coordinator was not ready in {PATIENCE_SECONDS} s")

    def heartbeat(self, member: str, epoch: int) -> None:
        interruption.check()
        if code := self._call(member, epoch):
            raise BenchError(f"a heartbeat with epoch {epoch} failed with error {code}")

    def _call(self, member: str, epoch: int) -> int:
        """The error code."""
        instance = rack = pattern = assignor = wire.NULL
        who = self._id + compact(member.encode()) + epoch.to_bytes(4, signed=True) + instance + rack
        subscription = varint(2) + compact(self._topic.encode()) + pattern + assignor
        owned = wire.EMPTY
        fields = who + REBALANCE_TIMEOUT_MS.to_bytes(4) + subscription + owned
        self._link.send(wire.frame(CONSUMER_GROUP_HEARTBEAT, 1, fields))
        answer = self._link.receive()
        _throttle_time, code = answer.number(4), answer.number(2)
        return code
