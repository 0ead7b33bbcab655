"""`bobbin bench` does what its flags say and notices what is wrong. Nothing here is about speed."""

# The shared helpers have no annotations.
# mypy: allow-untyped-calls

import json
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest
from confluent_kafka import TopicPartition

from clients import consumer, create_topic, leader, poll, read, read_log, send, unique, wait_isr
from cluster import BOBBIN, Cluster, eventually, free_port
from wire import LATEST, Connection, batches

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
PERCENTILES = ["p50", "p90", "p99", "p99.9", "p99.99", "max"]
ONE_BY_ONE = "--record-size 100 --batch-size 0"


def run(words: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([BOBBIN, "bench", *words.split()], capture_output=True, text=True, timeout=90, check=False)


def report(words: str) -> Any:
    done = run(f"{words} --json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def failure(words: str) -> str:
    done = run(words)
    assert done.returncode in (1, 2) and not done.stdout and "panicked" not in done.stderr, done
    return done.stderr


@contextmanager
def running(words: str) -> Iterator[subprocess.Popen[str]]:
    """A load that has been going for a second."""
    command = [BOBBIN, "bench", *words.split(), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr and "records/s" in process.stderr.readline()
            yield process
        finally:
            process.kill()


def interrupt(load: subprocess.Popen[str]) -> Any:
    load.send_signal(signal.SIGINT)
    output, errors = load.communicate(timeout=90)
    assert load.returncode == 0, errors
    return json.loads(output)


def await_more_records(port: int, topic: str) -> None:
    def end() -> int:
        with Connection(port) as c:
            answer = c.list_offset(topic, LATEST, 0)
        assert answer.error_code == 0
        return int(answer.offset)

    before = eventually(end)
    eventually(lambda: end() > before + 20)


def ends(cluster: Cluster, topic: str, partitions: int) -> list[int]:
    with Connection(cluster[1].port) as c:
        return [c.list_offset(topic, LATEST, partition).offset for partition in range(partitions)]


@pytest.fixture
def topic() -> str:
    return str(unique())


@pytest.fixture
def on(single: Cluster, topic: str) -> str:
    return f"--bootstrap {single.bootstrap} --topic {topic}"


def change_a_bit(data: bytearray) -> None:
    data[len(data) // 2] ^= 1


@contextmanager
def proxy(port: int, target: int, meddle: Callable[[bytearray], None]) -> Iterator[None]:
    """Forwards a loopback port to another, first giving `meddle` each large piece that comes back."""

    def pump(source: socket.socket, sink: socket.socket, is_answer: bool) -> None:
        with suppress(OSError), sink:
            while data := bytearray(source.recv(1 << 16)):
                if is_answer and len(data) > 5000:
                    meddle(data)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def accept(listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                client, broker = listener.accept()[0], socket.create_connection(("127.0.0.1", target))
                threading.Thread(target=pump, args=(client, broker, False), daemon=True).start()
                threading.Thread(target=pump, args=(broker, client, True), daemon=True).start()

    with socket.create_server(("127.0.0.1", port)) as listener:
        threading.Thread(target=accept, args=(listener,), daemon=True).start()
        yield
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    "flags",
    ["", "--threads 2 --idempotent", "--batch-size 4KiB --acks 1", "--batch-size 4KiB --acks 0"],
)
def test_counts_agree_with_what_librdkafka_reads(single: Cluster, topic: str, on: str, flags: str) -> None:
    written = report(f"produce {on} --partitions 3 --record-size 1000 --records 12000 {flags}")
    assert 12000 <= written["records"] < 12000 + 262
    counts = ends(single, topic, 3)
    assert sum(counts) == written["records"] and min(counts) > 0
    for partition, count in enumerate(counts):
        assert {len(message.value()) for message in read(single, topic, count, partition)} == {1000}

    back = report(f"consume {on} --threads 2")
    assert [back[key] for key in ("records", "batches", "bytes")] == [
        written[k] for k in ("records", "batches", "bytes")
    ]


@pytest.mark.parametrize("codec", CODECS)
def test_every_codec_is_read_by_librdkafka_and_by_us(single: Cluster, topic: str, on: str, codec: str) -> None:
    written = report(f"produce {on} --partitions 1 --compression {codec} --records 3000")
    assert {len(message.value()) for message in read(single, topic, written["records"])} == {1024}
    with Connection(single[1].port) as c:
        assert {b.compression_type for b in batches(c.fetch(topic, 0).records)} == {CODECS.index(codec)}
    assert report(f"consume {on}")["records"] == written["records"]


@pytest.mark.parametrize(("interval", "markers"), [("0s", 40), ("1m", 4)])
def test_every_transaction_is_committed(single: Cluster, topic: str, on: str, interval: str, markers: int) -> None:
    flags = f"{ONE_BY_ONE} --partitions 2 --connections 2 --records 40 --transaction-interval {interval}"
    assert report(f"produce {on} {flags}")["records"] == 40
    eventually(lambda: sum(ends(single, topic, 2)) == 40 + markers)
    counts = [len(read_log(single, topic, partition)) for partition in range(2)]
    for partition, count in enumerate(counts):
        read(single, topic, count, partition, isolation_level="read_committed")
    assert sum(counts) == report(f"consume {on}")["records"] == 40


def test_records_are_recognised_after_the_broker_rewrites_their_batches(on: str) -> None:
    settings = "--topic-config compression.type=zstd --topic-config message.timestamp.type=LogAppendTime"
    assert report(f"end-to-end {on} {settings} --compression lz4 --records 3000")["records"] >= 3000


def test_each_connection_goes_round_all_partitions(single: Cluster, topic: str, on: str) -> None:
    written = report(f"produce {on} {ONE_BY_ONE} --partitions 20 --connections 1 --records 200")
    assert written["requests"] == 200
    assert ends(single, topic, 20) == [10] * 20


def test_each_batch_goes_to_its_leader(trio: Cluster, topic: str) -> None:
    on = f"--bootstrap {trio[1].address} --topic {topic} --connections 2"
    assert report(f"produce {on} {ONE_BY_ONE} --partitions 6 --replication-factor 1 --records 600")["connections"] == 6
    assert report(f"end-to-end {on} {ONE_BY_ONE} --records 600 --threads 2")["records"] == 600
    assert report(f"consume {on}")["records"] == 1200


@pytest.mark.parametrize("mishap", ["kill", "pause", "stop"])
def test_batches_follow_their_partitions_to_new_leaders(trio: Cluster, topic: str, mishap: str) -> None:
    on, safe = f"--bootstrap {trio.bootstrap} --topic {topic}", "--topic-config min.insync.replicas=2"
    shape = f"{ONE_BY_ONE} --partitions 6 --replication-factor 3 {safe} --idempotent --connections 2 --threads 2"
    with running(f"produce {on} {shape} --rate 500 --duration 10m --delivery-timeout 1m --timeout 1m") as load:
        for partition in range(6):
            wait_isr(trio, topic, [1, 2, 3], partition)
        victim = leader(trio, topic)
        witness = next(node for node in trio.live() if node is not victim)
        getattr(victim, mishap)()
        wait_isr(trio, topic, sorted({1, 2, 3} - {victim.id}), ask=witness)
        await_more_records(leader(trio, topic, ask=witness).port, topic)
        written = interrupt(load)
    victim.kill()
    assert written["failures"] == 0 and (written["retries"] > 0 or mishap != "pause")
    assert report(f"consume {on}")["records"] == written["records"]


@pytest.mark.parametrize(("patience", "gives_up"), [("1m", False), ("1ms", True)])
def test_batches_wait_for_a_restart_or_are_given_up(
    single: Cluster, topic: str, on: str, patience: str, gives_up: bool
) -> None:
    shape = f"{ONE_BY_ONE} --partitions 2 --idempotent --rate 500 --duration 10m"
    with running(f"produce {on} {shape} --delivery-timeout {patience}") as load:
        single[1].kill()
        died = time.monotonic()
        assert load.stderr and all("records/s" in load.stderr.readline() for _ in range(2))
        down_ms = (time.monotonic() - died) * 1e3
        single.start()
        await_more_records(single[1].port, topic)
        written = interrupt(load)
    assert (written["failures"] > 0) == gives_up and written["longest_silence_ms"] > down_ms / 2
    assert 0 <= sum(ends(single, topic, 2)) - written["records"] <= written["failures"]


def test_a_fixed_rate_sends_on_schedule_and_the_warm_up_does_not_count(single: Cluster, topic: str, on: str) -> None:
    done = run(f"produce {on} {ONE_BY_ONE} --partitions 1 --threads 2 --rate 200 --warm-up 0.5s --duration 1s --json")
    written = json.loads(done.stdout)
    assert (written["records"], written["warm_up_records"]) == (200, 100)
    assert written["seconds"] >= 1
    assert "records/s" in done.stderr
    times = [record.timestamp for record in read_log(single, topic)]
    assert len(times) == 300 and max(times) - min(times) > 500


def test_latency_counts_from_when_a_batch_was_due(single: Cluster, topic: str, on: str) -> None:
    create_topic(single, name=topic)
    client = consumer(single)
    client.assign([TopicPartition(topic, 0, 0)])

    def pause_once_it_is_running() -> None:
        poll(client, 1)
        single[1].pause()
        time.sleep(1)
        single[1].resume()

    pauser = threading.Thread(target=pause_once_it_is_running)
    pauser.start()
    written = report(f"produce {on} {ONE_BY_ONE} --connections 1 --in-flight 1 --rate 50 --duration 4s")
    pauser.join()
    client.close()
    # One request met the pause, but a quarter of them fell due during it.
    assert written["records"] == 200 and written["latency_us"]["p90"] > 300_000


@pytest.mark.parametrize("flags", ["--acks 0", "--threads 2 --rate 2000", "--idempotent"])
def test_end_to_end_reads_back_only_its_own_run(on: str, flags: str) -> None:
    report(f"produce {on} --partitions 5 --records 100")
    result = report(f"end-to-end {on} {ONE_BY_ONE} --records 500 {flags}")
    assert result["records"] == 500 and result["end_to_end_latency_us"]["p50"] > 0


def test_consume_repeats_and_stops_as_told(on: str) -> None:
    report(f"produce {on} {ONE_BY_ONE} --records 400")
    assert report(f"consume {on} --passes 3 --fetch-size 1000")["records"] == 1200
    assert report(f"consume {on} --records 150 --threads 2")["records"] == 150
    assert 5000 <= report(f"consume {on} --bytes 5000")["bytes"] < 5200
    assert report(f"consume {on} --passes 100000000 --duration 200ms")["seconds"] >= 0.2


@pytest.mark.parametrize(("flags", "records"), [("", 2), ("--catch-up", 5)])
def test_only_catching_up_reads_what_is_written_meanwhile(new_cluster: Any, flags: str, records: int) -> None:
    port, cluster, later = free_port(), new_cluster(), [3]
    cluster[1].properties["advertised.listeners"] = f"PLAINTEXT://127.0.0.1:{port}"
    write = f"produce --bootstrap 127.0.0.1:{port} --partitions 1 --record-size 20KiB --batch-size 0 --records"

    def write_more_once(_answer: bytearray) -> None:
        if later:
            report(f"{write} {later.pop()}")

    with proxy(port, cluster[1].port, write_more_once):
        on = f"--bootstrap {cluster.start().bootstrap}"
        report(f"{write} 2")
        assert report(f"consume {on} --fetch-size 1 {flags}")["records"] == records


def test_the_json_has_a_fixed_shape(single: Cluster, on: str) -> None:
    result = report(f"end-to-end {on} --bytes 2MiB --broker-pid {single[1].process.pid}")
    figures = ["partitions", "connections", "threads", "seconds", "records", "batches", "requests", "bytes"]
    figures += [f"{unit}_per_second" for unit in ("records", "requests", "mib")]
    figures += ["generator_cpu_seconds", "broker_cpu_seconds", "longest_silence_ms"]
    latencies = ["latency_us", "end_to_end_latency_us"]
    assert set(result) == {"mode", "topic", "warm_up_records", "retries", "failures", *figures, *latencies}
    assert all(result[name] > 0 for name in figures)
    assert result["bytes"] >= 2 << 20 and result["retries"] == result["failures"] == 0
    for name in latencies:
        assert list(result[name]) == PERCENTILES and list(result[name].values()) == sorted(result[name].values())
    plain = report(f"consume {on}")
    assert set(plain) == set(result) and plain["broker_cpu_seconds"] is plain["end_to_end_latency_us"] is None
    assert "p99.99" in run(f"consume {on}").stdout


def test_keys_repeat_across_batches(single: Cluster, topic: str, on: str) -> None:
    written = report(f"produce {on} --partitions 1 --record-size 200 --batch-size 20KiB --keys 300 --records 9000")
    messages = read(single, topic, written["records"], check_crcs=True)
    assert {int(message.key(), 16) for message in messages} == set(range(300))
    assert {len(message.value()) for message in messages} == {200}
    assert report(f"consume {on} --foreign")["records"] == written["records"]
    assert "--keys" in failure(f"end-to-end {on} --keys 3")


def test_the_trace_has_each_measured_request(on: str, tmp_path: Path) -> None:
    trace, start = tmp_path / "trace", time.time()
    report(f"produce {on} {ONE_BY_ONE} --threads 2 --rate 100 --warm-up 0.1s --duration 0.2s --trace {trace}")
    due = [int(line.split()[0]) / 1e6 for line in trace.read_text().splitlines()]
    assert {int(line.split()[2]) for line in trace.read_text().splitlines()} <= set(range(8))
    assert start < due[0] < time.time()
    assert [at - due[0] for at in due] == pytest.approx([n / 100 for n in range(20)], abs=1e-4)
    assert "--trace" in failure(f"produce {on} --trace {tmp_path}/missing/trace")


@pytest.mark.parametrize("flags", ["--connections 50", "--connections 3 --in-flight 4 --threads 2"])
def test_commits_agree_with_what_librdkafka_fetches(single: Cluster, topic: str, on: str, flags: str) -> None:
    result = report(f"commit {on} --groups 12 --partitions 3 --rounds 5 --first-offset 100 {flags}")
    assert (result["requests"], result["records"]) == (60, 180) and list(result["latency_us"]) == PERCENTILES
    client = consumer(single, f"{topic}-000011")
    held = client.committed([TopicPartition(topic, partition) for partition in range(3)], 30)
    client.close()
    assert [partition.offset for partition in held] == [115, 116, 117]


def test_commit_stops_as_told(on: str) -> None:
    assert report(f"commit {on} --groups 250 --commits 70 --threads 2")["requests"] == 70
    paced = report(f"commit {on} --groups 7 --rate 100 --warm-up 0.1s --duration 0.2s")
    assert (paced["requests"], paced["warm_up_records"]) == (20, 10)
    assert "exists with 1 partitions" in failure(f"commit {on} --partitions 2")


def test_committed_waits_for_a_restart_and_notices_a_wrong_offset(single: Cluster, topic: str, on: str) -> None:
    groups = f"{on} --groups 120 --partitions 4 --first-offset 0"
    report(f"commit {groups} --rounds 2 --connections 20")
    single[1].stop()
    single.start()
    assert report(f"committed {groups} --rounds 2")["offsets"] == 480
    assert "holds 4 for partition 3, but its last commit was 5" in failure(f"committed {groups} --rounds 3")
    assert "holds no offset" in failure(f"committed {groups.replace('groups 120', 'groups 121')} --rounds 2")
    report(f"commit {on} --groups 1 --rounds 1 --first-offset 77")
    assert f"group {topic}-000000 holds 77 for partition 0" in failure(f"committed {groups} --rounds 2")


def test_assign_times_both_assignors() -> None:
    result = report("assign --members 20 --partitions 100 --repeats 2")
    assert {case["assignor"] for case in result["cases"]} == {"uniform", "range"}
    assert result["slowest_ms"] == max(case["median_ms"] for case in result["cases"]) > 0


def test_loopback_needs_no_broker() -> None:
    result = report("loopback --duration 200ms")
    assert result["mib_per_second"] > 0 and list(result["round_trip_us"]) == PERCENTILES


@pytest.mark.parametrize(("program", "moved"), [("bare-receive", 4 << 20), ("bare-send --passes 3", 12 << 20)])
def test_a_bare_program_counts_its_own_cpu_apart_from_its_peers(tmp_path: Path, program: str, moved: int) -> None:
    result = report(f"{program} --connections 2 --bytes 3MiB --dir {tmp_path}")
    assert result["bytes"] == moved and result["cpu_seconds"] > 0 and result["peer_cpu_seconds"] > 0
    assert result["cpu_seconds_per_gib"] == pytest.approx(result["cpu_seconds"] * 2**30 / moved)
    assert not list(tmp_path.iterdir())
    assert "--dir" in failure(f"{program} --dir {tmp_path}/missing")


@pytest.mark.parametrize("program", ["bare-journal", "bare-files"])
def test_a_bare_broker_names_a_bad_directory(tmp_path: Path, program: str) -> None:
    assert "--dir" in failure(f"{program} --port {free_port()} --dir {tmp_path}/missing")


def test_a_bare_write_must_hold_whole_batches_and_blocks() -> None:
    assert "multiple of --batch-size" in failure("bare-receive --batch-size 300KiB")
    assert "multiple of 4096" in failure("bare-receive --batch-size 100 --write-size 1000")


def test_foreign_records_are_noticed_unless_allowed(single: Cluster, topic: str, on: str) -> None:
    report(f"produce {on} {ONE_BY_ONE} --partitions 1 --records 10")
    send(single, topic, [b"A" * 100])
    assert "offset 10 of partition 0: its records are not those" in failure(f"consume {on}")
    assert report(f"consume {on} --foreign")["records"] == 11


def test_damage_on_the_way_back_is_noticed(new_cluster: Any) -> None:
    port = free_port()
    cluster = new_cluster()
    cluster[1].properties["advertised.listeners"] = f"PLAINTEXT://127.0.0.1:{port}"
    with proxy(port, cluster[1].port, change_a_bit):
        on = f"--bootstrap {cluster.start().bootstrap}"
        report(f"produce {on} --partitions 1 --records 1")
        for flags in ("", "--foreign"):
            assert "offset 0 of partition 0: its checksum is wrong" in failure(f"consume {on} {flags}")


def test_refusals_are_reported(single: Cluster, topic: str, on: str) -> None:
    assert f"there is no topic {topic}" in failure(f"consume {on}")
    assert "InvalidReplicationFactor" in failure(f"produce {on} --replication-factor 3")
    assert "MessageTooLarge" in failure(f"produce {on} --partitions 2 --topic-config max.message.bytes=1000")
    assert "exists with 2 partitions" in failure(f"produce {on} --partitions 3")
    assert "is empty" in failure(f"consume {on}")
    assert "--broker-pid" in failure(f"produce {on} --broker-pid {2**22}")
    assert failure(f"produce {on} --acks 0 --records 1 --timeout 1s")


@pytest.mark.parametrize(("mishap", "words"), [("pause", "stalled"), ("kill", "connection")])
def test_a_broker_that_stops_ends_the_run(single: Cluster, on: str, mishap: str, words: str) -> None:
    report(f"produce {on} --records 1")
    with running(f"produce {on} {ONE_BY_ONE} --rate 100 --duration 60s --timeout 3s") as load:
        try:
            getattr(single[1], mishap)()
            assert load.wait(30) == 1 and load.stderr and words in load.stderr.read()
        finally:
            single[1].resume()
            single.start()


def test_an_unreachable_address_is_named_and_the_next_is_tried(single: Cluster, topic: str) -> None:
    nobody = f"127.0.0.1:{free_port()}"
    assert f"cannot connect to {nobody}" in failure(f"produce --bootstrap {nobody}")
    report(f"produce --bootstrap {nobody},{single.bootstrap} --topic {topic} --records 1")


def test_a_silent_server_times_out() -> None:
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert "no answer in time" in failure(f"consume --bootstrap 127.0.0.1:{server.getsockname()[1]} --timeout 0.2s")


@pytest.mark.parametrize(
    "flags",
    [
        "--record-size 0",
        "--batch-size 1GiB",
        "--bytes lots",
        "--duration 0s",
        "--rate 0",
        "--connections 0",
        "--acks 2",
        "--compression brotli",
        "--topic-config retention",
        "--idempotent --acks 1",
        "--transaction-interval 0s --acks 1",
        "--keys 5 --compression lz4",
    ],
)
def test_a_bad_flag_is_named(flags: str) -> None:
    assert flags.split()[0] in failure(f"produce --bootstrap 127.0.0.1:{free_port()} {flags}")
