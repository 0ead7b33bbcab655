"""Helpers for tests with many partitions, or with little memory or disk."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from clients import partition_state, try_create, unique
from cluster import Cluster, Node, eventually
from wire import LATEST, Connection, batch

MIB = 1 << 20
STORAGE_ERROR = 56


def counter(node: Node, file: str, name: str) -> int:
    """A number from one of the process's files in /proc, such as VmHWM from `status`."""
    lines = Path(f"/proc/{node.process.pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def cpu_seconds(node: Node) -> float:
    fields = Path(f"/proc/{node.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def wide_topic(cluster: Cluster, partitions: int, **options: Any) -> str:
    """Creates a topic and waits until node 1 serves all of it, asking about every partition in one request."""
    name = unique()
    assert try_create(cluster, name, partitions, **options).error_code == 0
    wanted = [{"name": name, "partitions": [{"partition_index": p, "timestamp": LATEST} for p in range(partitions)]}]
    with Connection(cluster[1].port) as c:

        def is_served() -> bool:
            reply = c.call("ListOffsets", 7, replica_id=-1, isolation_level=0, topics=wanted)
            return not any(p.error_code for p in reply.topics[0].partitions)

        eventually(is_served, 90)
    return name


def produce_to_each(c: Connection, topic: str, partitions: Iterable[int], records: bytes) -> set[int]:
    """One request with the same batch for each partition; gives the error codes that came back."""
    data = [{"name": topic, "partition_data": [{"index": p, "records": records} for p in partitions]}]
    reply = c.call("Produce", 9, transactional_id=None, acks=-1, timeout_ms=30000, topic_data=data)
    return {p.error_code for p in reply.responses[0].partition_responses}


def try_produce(cluster: Cluster, topic: str, partition: int = 0, value: bytes = b"x") -> int:
    """Sends one record to the partition's leader, once, and gives the error code."""
    with Connection(cluster[partition_state(cluster, topic, partition).leader_id].port) as c:
        return c.produce(topic, batch([value], keys=[b"key"]), partition, timeout_ms=3000).error_code


def delete_records(c: Connection, topic: str, offset: int, partitions: Iterable[int] = (0,)) -> int:
    """Gives the first partition's error code."""
    wanted = [{"name": topic, "partitions": [{"partition_index": p, "offset": offset} for p in partitions]}]
    return c.call("DeleteRecords", 2, topics=wanted, timeout_ms=10000).topics[0].partitions[0].error_code


def free_mib(node: Node) -> float:
    stat = os.statvfs(node.data)
    return stat.f_bavail * stat.f_frsize / MIB
