"""Segment files as the run reads them, and histories as the command does."""

import subprocess
from pathlib import Path

import pytest
from kafka.record.default_records import DefaultRecordBatchBuilder  # type: ignore[import-untyped]

from ..events import Event, Replica, Stored
from ..history import History
from ..segments import read_replica
from .sound import sound_history

SCRIPT = Path(__file__).resolve().parents[3] / "scripts/chaos"


def batch(offset: int, *values: bytes) -> bytes:
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1 << 20)
    for delta, value in enumerate(values):
        builder.append(delta, 0, b"key", value, [])
    return offset.to_bytes(8) + bytes(builder.build())[8:]


def replica(directory: Path, *segments: bytes) -> Replica:
    directory.mkdir(parents=True)
    for number, segment in enumerate(segments):
        (directory / f"{number:020}.log").write_bytes(segment)
    return read_replica(1, directory)


def test_digests_follow_the_bytes_and_not_where_segments_roll(tmp_path: Path) -> None:
    first, second = batch(0, b"a", b"b"), batch(2, b"c")
    whole = replica(tmp_path / "1/plain-0", first + second)
    assert (whole.end, whole.damage) == (3, None)
    assert replica(tmp_path / "2/plain-0", first, second).digests == whole.digests
    assert replica(tmp_path / "3/plain-0", first, batch(2, b"d")).digests != whole.digests


def test_digests_of_a_compacted_log_follow_its_records(tmp_path: Path) -> None:
    whole = replica(tmp_path / "1/__consumer_offsets-0", batch(0, b"a", b"b"))
    assert replica(tmp_path / "2/__consumer_offsets-0", batch(1, b"b")).digests == whole.digests[1:]
    assert replica(tmp_path / "3/__consumer_offsets-0", batch(1, b"c")).digests != whole.digests[1:]
    assert whole.lasting == [1], "both have the same key"


@pytest.mark.parametrize(
    ("tail", "damage"),
    [
        (batch(1, b"b")[:-1], "no batch at byte"),
        (bytes(4096), "no batch at byte"),
        (batch(1, b"value").replace(b"value", b"valuf"), "a wrong checksum"),
        (batch(0, b"b"), "a batch at offset 0"),
        (batch(2, b"b"), "a batch at offset 2"),
    ],
    ids=["torn", "padded", "changed", "repeated", "gap"],
)
def test_damage_is_named(tmp_path: Path, tail: bytes, damage: str) -> None:
    assert damage in str(replica(tmp_path / "plain-0", batch(0, b"a") + tail).damage)


def chaos(*args: str | Path) -> tuple[int, str]:
    done = subprocess.run([SCRIPT, *args], capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def saved(path: Path, events: list[Event]) -> Path:
    history = History(path)
    for event in events:
        history.add(event)
    return path


def test_the_command_checks_a_history_alone(tmp_path: Path) -> None:
    status, output = chaos("--check", saved(tmp_path / "sound", sound_history()))
    assert (status, output.splitlines()[-1]) == (0, "no anomalies")
    doctored = [event for event in sound_history() if not (isinstance(event, Stored) and event.key == "producer1:0")]
    status, output = chaos("--check", saved(tmp_path / "doctored", doctored))
    assert status == 1
    assert "producer1:0 was acknowledged at plain-0@0, and is not in the log" in output


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "does not start as a history does"),
        ("[1]\n", "line 1"),
        ('{"event": "Began", "seed": 1, "seconds": 1, "patience": 1, "version": 2}\n', "of version 2"),
    ],
)
def test_the_command_refuses_what_is_no_history(tmp_path: Path, text: str, complaint: str) -> None:
    (tmp_path / "file").write_text(text)
    status, output = chaos("--check", tmp_path / "file")
    assert status == 2
    assert complaint in output


def test_a_run_overwrites_nothing(tmp_path: Path) -> None:
    (tmp_path / "precious").touch()
    assert chaos("--dir", tmp_path) == (2, f"error: {tmp_path} is not empty; choose another --dir\n")
