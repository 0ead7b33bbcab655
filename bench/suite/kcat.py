"""librdkafka through kcat, which is fast enough for bulk."""

import os
import shlex
from pathlib import Path

from .tools import BenchError, output_of


def write_lines(file: Path, records: int, size: int) -> None:
    with file.open("w") as lines:
        lines.writelines(f"{os.urandom(size // 2 + 1).hex()[:size]}\n" for _ in range(records))


def produce(bootstrap: str, topic: str, lines: Path, flags: str) -> None:
    output_of("kcat", "-q", "-b", bootstrap, "-t", topic, "-P", *shlex.split(flags), "-l", lines)


def consume(bootstrap: str, topic: str, records: int, size: int, flags: str) -> None:
    """Fails unless the topic begins with so many records of that size."""
    whole_topic = ["-o", "beginning", "-e", "-c", str(records), "-f", "%S\n"]
    sizes = output_of("kcat", "-q", "-b", bootstrap, "-t", topic, "-C", *shlex.split(flags), *whole_topic)
    if sizes != f"{size}\n" * records:
        whole = sizes.split().count(str(size))
        raise BenchError(f"librdkafka wrote {records} records, and read {whole} of the right size")
