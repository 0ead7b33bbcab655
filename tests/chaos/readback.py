"""The last read of a topic, against which all that clients saw is judged."""

from collections.abc import Callable

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from .clients.common import READING, key_of, place_of
from .events import Stored
from .layout import BOOTSTRAP, split
from .tools import await_none

SETTINGS = {"bootstrap.servers": BOOTSTRAP, "group.id": "unused", "enable.partition.eof": True, "log_level": 0}


def read_back(ends: dict[str, int], patience: int, keep: Callable[[Stored], None]) -> None:
    """A transaction that hangs keeps this from reaching the end of its partition."""
    consumer, unread = Consumer({**READING, **SETTINGS}), dict(ends)
    consumer.assign([TopicPartition(*split(partition), OFFSET_BEGINNING) for partition in ends])

    def obstacle() -> str | None:
        while messages := consumer.consume(1000, 0.1):
            for message in messages:
                if not (error := message.error()):
                    keep(Stored(*place_of(message), key_of(message)))
                elif error.code() == KafkaError._PARTITION_EOF:
                    partition, offset = place_of(message)
                    if offset >= ends[partition]:
                        unread.pop(partition, None)
        return f"a read_committed consumer has not reached these offsets: {unread}" if unread else None

    try:
        await_none(obstacle, patience)
    finally:
        consumer.close()
