"""Idempotent and transactional producers."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from ..events import Acked, Decided, Sent
from ..layout import LEDGER, PLAIN, partitions, split
from .common import SLOW_SECONDS, Context, key_of, log

# A few are large enough to pass the journal by.
SIZES, SIZE_WEIGHTS = (20, 1000, 70_000), (90, 9, 1)
ABORTED_SHARE, ABANDONED_SHARE = 0.2, 0.03
TRANSACTION_TIMEOUT_MS = 10_000
CALL_SECONDS = 12


class Sender:
    def __init__(self, context: Context) -> None:
        self._context, self._numbers = context, context.numbers()
        self.errors: list[KafkaError] = []

    def send(
        self, producer: Producer, partition: str, transaction: str | None = None, source: str | None = None
    ) -> None:
        context, (topic, index) = self._context, split(partition)
        key = f"{context.client.name}:{next(self._numbers)}"
        value = context.random.randbytes(context.random.choices(SIZES, SIZE_WEIGHTS)[0])
        context.history.add(Sent(context.client.name, key, partition, transaction, source))
        producer.produce(topic, value, key.encode(), index, on_delivery=self._delivered)

    def _delivered(self, error: KafkaError | None, message: Message) -> None:
        if error:
            self.errors.append(error)
        else:
            partition = f"{message.topic()}-{message.partition()}"
            self._context.history.add(Acked(key_of(message), partition, message.offset()))


def produce(context: Context) -> None:
    """It retries for ever, so every record must be acknowledged in the end."""
    own = {"enable.idempotence": True, "message.timeout.ms": 0, "max.in.flight": 5}
    producer = Producer({**context.settings(), **own})
    sender = Sender(context)
    while context.running or len(producer):
        for _ in range(context.random.randint(1, 4) if context.running else 0):
            sender.send(producer, context.random.choice(partitions(PLAIN)))
        until = time.monotonic() + context.random.uniform(0, 0.6)
        while (left := until - time.monotonic()) > 0:
            producer.poll(left)
        if sender.errors:
            raise KafkaException(sender.errors[0])


class Transactor:
    def __init__(self, context: Context) -> None:
        self._context, self._sender, self._numbers = context, Sender(context), context.numbers()
        self._producer: Producer | None = None

    def ready(self) -> Producer:
        """A new producer fences the last one, and has what that left open aborted."""
        name = self._context.client.name
        while self._producer is None:
            self._context.watchdog.feed()
            own = {"transactional.id": name, "transaction.timeout.ms": TRANSACTION_TIMEOUT_MS}
            producer = Producer({**self._context.settings(), **own})
            try:
                _retrying(producer.init_transactions)
                self._producer = producer
            except KafkaException as error:
                log(f"could not begin: {error}")
                time.sleep(1)
        return self._producer

    def transact(
        self, records: Sequence[tuple[str, str | None]], add_offsets: Callable[[Producer, float], None] | None = None
    ) -> bool | None:
        """Takes each record's partition and source. Says whether it committed, or None if that is unknown."""
        producer, transaction = self.ready(), f"{self._context.client.name}/{next(self._numbers)}"
        began = time.monotonic()
        self._sender.errors.clear()
        try:
            producer.begin_transaction()
            for partition, source in records:
                self._sender.send(producer, partition, transaction, source)
            if add_offsets:
                _retrying(lambda seconds: _bounded(lambda: add_offsets(producer, seconds), seconds + 2))
            outcome = self._end(producer, transaction)
        except KafkaException as error:
            log(f"{transaction} failed: {error}")
            outcome = self._abort(producer, transaction) if error.args[0].txn_requires_abort() else None
        # librdkafka keeps one epoch for all its transactions. A late request of this one would count as the next's.
        if outcome is None or time.monotonic() - began > SLOW_SECONDS:
            self._producer = None
        return outcome

    def _end(self, producer: Producer, transaction: str) -> bool | None:
        luck = self._context.random.random()
        if luck < ABORTED_SHARE + ABANDONED_SHARE:
            _unwrapped(producer.flush, CALL_SECONDS)
            time.sleep(self._context.random.uniform(0, 0.3))
            return None if luck < ABANDONED_SHARE else self._abort(producer, transaction)
        self._context.history.add(Decided(self._context.client.name, transaction, "committing"))
        _retrying(producer.commit_transaction)
        self._context.history.add(Decided(self._context.client.name, transaction, "committed"))
        return True

    def _abort(self, producer: Producer, transaction: str) -> bool | None:
        try:
            _retrying(producer.abort_transaction)
        except KafkaException as error:
            log(f"{transaction} could not be aborted: {error}")
            if error.args[0].fatal():
                # Dropping a producer that has failed like this does not end its threads.
                with suppress(KafkaException):
                    _bounded(producer.close, CALL_SECONDS)
            return None
        self._context.history.add(Decided(self._context.client.name, transaction, "aborted"))
        return False


def transact(context: Context) -> None:
    transactor = Transactor(context)
    while context.running:
        chosen = context.random.choices(partitions(LEDGER), k=context.random.randint(2, 5))
        transactor.transact([(partition, None) for partition in chosen])
        time.sleep(context.random.uniform(0, 1))
    transactor.ready()


def _unwrapped(call: Callable[[float], Any], seconds: float) -> None:
    """The Python client runs a delivery callback with a fatal error already raised, which becomes a SystemError."""
    try:
        call(seconds)
    except SystemError as error:
        if isinstance(error.__cause__, KafkaException):
            raise error.__cause__ from None
        raise


def _retrying(call: Callable[[float], Any]) -> None:
    deadline = time.monotonic() + CALL_SECONDS
    while True:
        try:
            _unwrapped(call, max(deadline - time.monotonic(), 1))
            return
        except KafkaException as error:
            if not error.args[0].retriable() or time.monotonic() > deadline:
                raise
            log(f"retrying after {error}")
            time.sleep(0.1)


def _bounded(call: Callable[[], object], seconds: float) -> None:
    """librdkafka can wait for ever to send offsets, whatever its timeout, if it finds no coordinator at first."""
    outcome = SimpleQueue[KafkaError | None]()

    def attempt() -> None:
        try:
            call()
            outcome.put(None)
        except KafkaException as error:
            outcome.put(error.args[0])

    threading.Thread(target=attempt, daemon=True).start()
    try:
        error = outcome.get(timeout=seconds)
    except Empty:
        error = KafkaError(KafkaError._TIMED_OUT, "the call has not returned, and is left behind")
    if error:
        raise KafkaException(error)
