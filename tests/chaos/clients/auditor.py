"""Keeps asking for each group's offsets and for the end of each log.

It uses consumers that join nothing, because librdkafka's admin client fails an assertion of its own when a request
that has timed out loses its connection.
"""

from confluent_kafka import OFFSET_END, OFFSET_INVALID, Consumer, KafkaException

from ..events import END_OF_LOG, Asking, Observed
from ..layout import GROUPS, TOPICS, partitions
from .common import READING, Context, listed, log, name_of

TIMEOUT_SECONDS = 2
PAUSE_SECONDS = 0.2


def audit(context: Context) -> None:
    # With read_committed, a consumer waits for the offsets that transactions have pending.
    consumers = {group: Consumer({**context.settings(), **READING, "group.id": group}) for group in GROUPS}
    consumers[END_OF_LOG] = Consumer(
        {**context.settings(), "group.id": "unused", "isolation.level": "read_uncommitted"}
    )
    while context.running:
        for subject, consumer in consumers.items():
            context.history.add(Asking(subject))
            try:
                offsets = _ends(consumer) if subject == END_OF_LOG else _committed(consumer, subject)
                context.history.add(Observed(subject, offsets))
            except KafkaException as error:
                log(f"no answer about {subject}: {error}")
            consumer.poll(PAUSE_SECONDS)


def _committed(consumer: Consumer, group: str) -> dict[str, int]:
    answers = consumer.committed(listed(dict.fromkeys(partitions(*GROUPS[group]), OFFSET_INVALID)), TIMEOUT_SECONDS)
    return {name_of(answer): max(answer.offset, -1) for answer in answers if not answer.error}


def _ends(consumer: Consumer) -> dict[str, int]:
    answers = consumer.offsets_for_times(listed(dict.fromkeys(partitions(*TOPICS), OFFSET_END)), TIMEOUT_SECONDS)
    return {name_of(answer): answer.offset for answer in answers if not answer.error and answer.offset >= 0}
