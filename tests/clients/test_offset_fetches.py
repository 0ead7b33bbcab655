"""Consumers that fetch their offsets hold up no others."""

import contextlib
from collections.abc import Callable
from typing import Any

import pytest

from clients import coordinator, create_topic
from cluster import Cluster, eventually
from test_coordinators import commit
from test_pipelining import PATIENT, paused
from wire import Connection

pytestmark = pytest.mark.beyond


def asking(group: str, topic: str) -> dict[str, Any]:
    return {"group_id": group, "topics": [{"name": topic, "partition_indexes": [0]}]}


def first_offset(reply: Any) -> int:
    return int(reply.topics[0].partitions[0].committed_offset)


def test_consumers_whose_coordinator_waits_for_a_follower_hold_up_no_other_group(
    new_cluster: Callable[..., Cluster],
) -> None:
    cluster = new_cluster(2, voters=1, settings=PATIENT | {"offsets.commit.timeout.ms": 60000}).start()
    node, topic = cluster[1], create_topic(cluster, assignment=[[1]])
    # These names fall in five different partitions.
    stalled, other, *_ = (name for name in "abcde" if coordinator(cluster, name) is node)
    eventually(lambda: commit(node, stalled, topic) == 0 and commit(node, other, topic) == 0)
    with contextlib.ExitStack() as stack:
        waiting = [stack.enter_context(Connection(node.port)) for _ in range(40)]
        with paused(cluster, 2):
            for c in waiting:
                c.send("OffsetFetch", 7, **asking(stalled, topic), require_stable=True)
            for _ in range(4):
                with Connection(node.port, timeout=15) as c:
                    assert first_offset(c.call("OffsetFetch", 7, **asking(other, topic))) == 7
        assert {first_offset(c.receive("OffsetFetch", 7)) for c in waiting} == {7}
