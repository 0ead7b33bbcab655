"""What producers were told, against the last read."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ..events import Acked, Stored
from ..layout import CLIENTS, COPYING_GROUPS, partitions
from .facts import Anomaly, Facts


def acknowledged(facts: Facts) -> Iterator[Anomaly]:
    for acked in facts.all(Acked):
        offsets = [stored.offset for stored in facts.places.get(acked.key, [])]
        told = f"{acked.key} was acknowledged at {acked.partition}@{acked.offset}"
        if not offsets and not (acked.key in facts.sent and facts.sent[acked.key].transaction):
            yield Anomaly("lost", f"{told}, and is not in the log")
        elif offsets and acked.offset is not None and acked.offset not in offsets:
            yield Anomaly("reordered", f"{told}, and is at {offsets}")


def stored(facts: Facts) -> Iterator[Anomaly]:
    turns = {key: turn for turn, key in enumerate(facts.sent)}
    latest: dict[tuple[str, str], str] = {}
    for record in facts.all(Stored):
        where, sent = f"{record.key} at {record.partition}@{record.offset}", facts.sent.get(record.key)
        if sent is None or sent.partition != record.partition:
            yield Anomaly("phantom", f"{where} was never sent there")
        elif (first := facts.places[record.key][0]) is not record:
            yield Anomaly("duplicated", f"{where} is also at offset {first.offset}")
        else:
            before = latest.get((sent.writer, sent.partition))
            if before and turns[before] > turns[record.key]:
                yield Anomaly("reordered", f"{where} follows {before}, which was sent later")
            latest[sent.writer, sent.partition] = record.key


def transactions(facts: Facts) -> Iterator[Anomaly]:
    members = defaultdict(list)
    for sent in facts.sent.values():
        if sent.transaction:
            members[sent.transaction].append(sent.key)
    for transaction, keys in members.items():
        missing = [key for key in keys if not facts.is_stored(key)]
        if 0 < len(missing) < len(keys):
            yield Anomaly("partial-transaction", f"{transaction} shows without {missing}")
        elif missing and facts.states.get(transaction) == "committed":
            yield Anomaly("lost", f"{transaction} was committed, and none of {keys} shows")


def copies(facts: Facts) -> Iterator[Anomaly]:
    """Offsets that did not share the fate of their transaction show as a copy too many or too few."""
    made = [sent for sent in facts.sent.values() if sent.source and facts.is_stored(sent.key)]
    counts = Counter((CLIENTS[sent.writer].group, sent.source) for sent in made)
    for group, topics in COPYING_GROUPS.items():
        for partition in partitions(*topics):
            for offset, key in facts.logs[partition].items():
                if (count := counts[group, key]) != 1:
                    detail = f"{group} copied {key} at {partition}@{offset} {count} times"
                    yield Anomaly("duplicated" if count else "lost", detail)
