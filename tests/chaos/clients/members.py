"""Members of groups: readers, who commit by themselves, and copiers, who commit in their transactions."""

import time
from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from ..events import Assigned, Committed, Read, Rewound, Straggling
from ..layout import COPIES, GROUPS, partitions
from .common import READING, SLOW_SECONDS, Context, key_of, listed, log, name_of, place_of
from .writers import Transactor

CLASSIC = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 1000}
BATCH_SECONDS = 1.0
MEMBERSHIP_SECONDS = (20, 90)
FENCED = (KafkaError.UNKNOWN_MEMBER_ID, KafkaError.ILLEGAL_GENERATION, KafkaError.STALE_MEMBER_EPOCH)
"""Any copy of a commit that gets one of these must be refused too."""
BAD_DATA = (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._LOG_TRUNCATION)


class Member:
    """One stay in a group. It leaves after a while, so that rebalances meet the faults."""

    def __init__(self, context: Context) -> None:
        self._context, client = context, context.client
        own = {"group.id": client.group, "group.protocol": client.protocol}
        timing = CLASSIC if client.protocol == "classic" else {}
        self.consumer = Consumer({**context.settings(), **READING, **own, **timing})
        self._batch: list[Read] = []
        self.consumer.subscribe(list(GROUPS[client.group]), on_assign=self._assigned, on_revoke=self._revoked)

    def batches(self) -> Iterator[list[Read]]:
        """Each is yielded again, with more, until `done`. They hold only records of partitions that it still has."""
        leaves = time.monotonic() + self._context.random.uniform(*MEMBERSHIP_SECONDS)
        while self._context.running and time.monotonic() < leaves:
            until = time.monotonic() + BATCH_SECONDS
            while (left := until - time.monotonic()) > 0:
                self._poll(left)
            if self._batch:
                yield self._batch

    def done(self) -> None:
        self._batch = []

    def rewind(self) -> None:
        for partition, offset in {read.partition: read.offset for read in reversed(self._batch)}.items():
            self._context.history.add(Rewound(self._context.client.name, partition, offset))
            self.consumer.seek(listed({partition: offset})[0])
        self.done()

    def close(self) -> None:
        self.consumer.close()

    def _poll(self, seconds: float) -> None:
        if (message := self.consumer.poll(seconds)) is None:
            return
        if error := message.error():
            if error.fatal() or error.code() in BAD_DATA:
                raise KafkaException(error)
            log(f"polled {error}")
            return
        client = self._context.client
        self._batch.append(Read(client.name, client.group, *place_of(message), key_of(message)))
        self._context.history.add(self._batch[-1])

    def _assigned(self, _: Consumer, gained: list[TopicPartition]) -> None:
        client = self._context.client
        self._context.history.add(Assigned(client.name, client.group, list(map(name_of, gained))))

    def _revoked(self, _: Consumer, lost: list[TopicPartition]) -> None:
        names = set(map(name_of, lost))
        self._batch = [read for read in self._batch if read.partition not in names]


def read(context: Context) -> None:
    while context.running:
        with closing(Member(context)) as member:
            for batch in member.batches():
                if _commit(context, member.consumer, _next_offsets(batch)):
                    member.done()


def _commit(context: Context, consumer: Consumer, offsets: dict[str, int]) -> bool:
    began = time.monotonic()
    try:
        answers = consumer.commit(offsets=listed(offsets), asynchronous=False)
        errors = [answer.error for answer in answers if answer.error]
    except KafkaException as error:
        log(f"could not commit {offsets}: {error}")
        errors = [error.args[0]]
    if any(error.code() not in FENCED for error in errors) or time.monotonic() - began > SLOW_SECONDS:
        context.history.add(Straggling(context.client.group, offsets))
    if not errors:
        context.history.add(Committed(context.client.group, offsets))
    return not errors


def copy(context: Context) -> None:
    transactor = Transactor(context)
    while context.running:
        with closing(Member(context)) as member:
            for batch in member.batches():
                if not _copy_batch(context, transactor, member, batch):
                    break
        # Its last transaction must be over before it asks where to go on.
        transactor.ready()


def _copy_batch(context: Context, transactor: Transactor, member: Member, batch: list[Read]) -> bool:
    """Whether the member still knows where it is."""
    offsets, membership = _next_offsets(batch), member.consumer.consumer_group_metadata()

    def add_offsets(producer: Producer, seconds: float) -> None:
        producer.send_offsets_to_transaction(listed(offsets), membership, seconds)

    copies = [(context.random.choice(partitions(COPIES)), read.key) for read in batch]
    if (committed := transactor.transact(copies, add_offsets)) is None:
        return False
    if committed:
        context.history.add(Committed(context.client.group, offsets))
        member.done()
        return True
    try:
        member.rewind()
    except KafkaException as error:
        log(f"could not rewind: {error}")
        return False
    return True


def _next_offsets(batch: list[Read]) -> dict[str, int]:
    return {read.partition: read.offset + 1 for read in batch}
