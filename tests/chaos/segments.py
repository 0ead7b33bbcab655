"""Reads the segment files of a stopped node, with a parser that is not bobbin's."""

import zlib
from collections.abc import Iterator
from pathlib import Path

from kafka.errors import CorruptRecordError  # type: ignore[import-untyped]
from kafka.record.default_records import DefaultRecordBatch  # type: ignore[import-untyped]

from .events import Replica

LENGTH_START, LENGTH_END, HEADER_BYTES = 8, 12, 61


def read_replica(node: int, directory: Path) -> Replica:
    replica = Replica(node, directory.name, 0, [], compacted=directory.name.startswith("__"))
    latest: dict[bytes, int | None] = {}
    for segment in sorted(directory.glob("*.log")):
        try:
            for raw in _batches(segment.read_bytes()):
                _add(replica, raw, latest)
        except CorruptRecordError as error:
            replica.damage = f"{segment.name}, after offset {replica.end}: {error}"
            break
    replica.lasting = sorted(offset for offset in latest.values() if offset is not None)
    return replica


def _batches(data: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(data):
        end = start + LENGTH_END + int.from_bytes(data[start + LENGTH_START : start + LENGTH_END])
        if not start + HEADER_BYTES <= end <= len(data):
            raise CorruptRecordError(f"no batch at byte {start}")
        yield data[start:end]
        start = end


def _add(replica: Replica, raw: bytes, latest: dict[bytes, int | None]) -> None:
    """`latest` has the last record of each key, unless that is a tombstone or may have been aborted."""
    batch = DefaultRecordBatch(raw)
    if not batch.validate_crc():
        raise CorruptRecordError("a wrong checksum")
    if batch.base_offset < replica.end or (batch.base_offset > replica.end and not replica.compacted):
        raise CorruptRecordError(f"a batch at offset {batch.base_offset}")
    replica.end = batch.base_offset + batch.last_offset_delta + 1
    if not replica.compacted:
        replica.digests.append([batch.base_offset, zlib.crc32(raw)])
        return
    # Each replica compacts by itself, and rewrites batches as it does.
    for record in batch:
        content = repr(record if batch.is_control_batch else (record.key, record.value))
        replica.digests.append([record.offset, zlib.crc32(content.encode())])
        if not batch.is_control_batch:
            latest[record.key] = None if record.value is None or batch.is_transactional else record.offset
