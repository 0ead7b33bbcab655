"""librdkafka's clients, with its defaults unless a load says otherwise."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from . import interruption
from .requests import PATIENCE_SECONDS
from .tools import BenchError

POLL_SECONDS = 0.1
QUIET = {"log_level": 3}


class Producer:
    def __init__(self, bootstrap: str, topic: str, settings: Mapping[str, Any]) -> None:
        self._topic = topic
        self._errors: list[KafkaError] = []
        reports = {"delivery.report.only.error": True, "on_delivery": lambda error, _: self._errors.append(error)}
        self._client = confluent_kafka.Producer({"bootstrap.servers": bootstrap, **QUIET, **reports, **settings})

    def close(self) -> None:
        """Or it would go on calling the port of a broker that has gone."""
        self._client.purge()
        self._client.close()

    def send(self, value: bytes, key: bytes | None = None, partition: int = -1) -> None:
        while True:
            try:
                return self._client.produce(self._topic, value, key, partition)
            except BufferError:
                interruption.check()
                self._client.poll(0.001)

    def flush(self) -> None:
        """Fails unless every record has been acknowledged."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while left := self._client.flush(POLL_SECONDS):
            interruption.check()
            if time.monotonic() > deadline:
                raise BenchError(f"{left} records were not acknowledged in {PATIENCE_SECONDS} s")
        if self._errors:
            raise BenchError(f"{len(self._errors)} records were refused: {self._errors[0]}")


@contextmanager
def consuming(
    bootstrap: str, topic: str, partitions: Iterable[int], settings: Mapping[str, Any]
) -> Iterator[confluent_kafka.Consumer]:
    """From the start of these partitions. It joins no group, so that no rebalance falls into a measurement."""
    fixed = {"bootstrap.servers": bootstrap, "group.id": "bench", "enable.auto.commit": False, **QUIET}
    client = confluent_kafka.Consumer({**fixed, **settings})
    try:
        with _translated():
            client.assign([TopicPartition(topic, partition, 0) for partition in partitions])
            yield client
    finally:
        client.close()


def value_of(message: Message) -> bytes:
    if message.error() or (value := message.value()) is None:
        raise BenchError(f"a consumer failed: {message.error() or 'a record has no value'}")
    return value


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise BenchError(f"librdkafka failed: {error}") from error
