"""A load's topic, and how many records it holds."""

from collections.abc import Mapping, Sequence

from .requests import LATEST, create_topic, list_offsets
from .tools import BenchError, polls

PATIENCE_SECONDS = 300
"""Kafka makes a partition's files before it serves it."""
POLL_SECONDS = 0.1


class Topic:
    def __init__(
        self, ports: Sequence[int], partitions: int, settings: Mapping[str, object] | None = None, name: str = "load"
    ) -> None:
        """Creates it with a replica on every node, and waits until all partitions are served."""
        self.name, self.partitions, self._ports = name, partitions, ports
        create_topic(
            ports[0], name, partitions, len(ports), {"min.insync.replicas": min(2, len(ports))} | dict(settings or {})
        )
        self.end_offsets()

    def end_offsets(self) -> dict[int, int]:
        for _ in polls(PATIENCE_SECONDS, POLL_SECONDS):
            answers = [list_offsets(port, self.name, self.partitions, LATEST) for port in self._ports]
            offsets = {partition: offset for answer in answers for partition, offset in answer.items()}
            if len(offsets) == self.partitions:
                return offsets
        raise BenchError(f"only {len(offsets)} of {self.partitions} partitions of {self.name} have a leader")

    def check_holds(self, records: int) -> None:
        if (stored := sum(self.end_offsets().values())) != records:
            raise BenchError(f"{records} records were written, but topic {self.name} holds {stored}")
