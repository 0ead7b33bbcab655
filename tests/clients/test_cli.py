"""The commands for topics, records and segments, and what all commands share."""

import json
import os
import subprocess

import pytest

from clients import TOPIC, create_topic, describe_config, producer, read, send, unique
from cluster import eventually, free_port
from commands import FAILURE, NO, UNREACHABLE, USAGE, ask, ask_lines, column, command, run, settings

pytestmark = pytest.mark.beyond

JANUARY_2 = 4102531200000  # In the year 2100, so that retention leaves the records alone.
DAY = 86_400_000


def daily(cluster):
    """A topic with records "0" to "4", a day apart from January 2 on."""
    topic = create_topic(cluster, config={"message.timestamp.after.max.ms": 2**62})
    lines = "".join(json.dumps({"value": str(n), "timestamp": JANUARY_2 + n * DAY}) + "\n" for n in range(5))
    run(cluster, "produce", topic, "--from-json", stdin=lines.encode())
    return topic


def test_a_topic_is_created_listed_altered_and_deleted(single):
    topic = unique()
    created = ask(single, "topic", "create", topic, "--partitions", 2, "--config", "retention.ms=5000")
    assert created == {"topic": topic, "created": True, "partitions": 2, "replication_factor": 1}
    assert "TopicAlreadyExists" in run(single, "topic", "create", topic, code=FAILURE).err
    assert not ask(single, "topic", "create", topic, "--if-not-exists")["created"]

    run(single, "topic", "alter", topic, "--partitions", 9, "--config", "retention.ms=soon", code=FAILURE)
    run(single, "topic", "alter", topic, "-p", 3, "-c", "cleanup.policy=compact", "--delete-config", "retention.ms")
    assert (topic, 3) in column(ask(single, "topic", "list"), "topic", "partitions")
    assert describe_config(single, TOPIC, topic)["cleanup.policy"].value == "compact"
    assert "retention.ms" not in settings(single, "--topic", topic)
    assert run(single, "topic", "describe", topic).out.splitlines()[:2] == [
        "TOPIC         PARTITION  LEADER  EPOCH  REPLICAS  ISR  OFFLINE  START  END",
        f"{topic}  0          1       0      1         1    -        0      0",
    ]

    assert "there is no topic slip" in run(single, "topic", "delete", topic, "slip", code=FAILURE).err
    assert ask(single, "topic", "delete", topic, "slip", "--if-exists") == [{"topic": topic, "deleted": True}]
    assert ask(single, "topic", "delete", topic, "--if-exists") == []
    assert topic not in column(ask(single, "topic", "list"), "topic")


def test_trim_deletes_below_an_offset_or_a_time(single):
    topic = daily(single)
    assert column(ask(single, "topic", "trim", topic, "--all", "--dry-run"), "new_start") == [5]
    assert "ends at offset 5" in run(single, "topic", "trim", topic, "--before-offset", 6, code=FAILURE).err
    assert column(ask(single, "topic", "trim", f"{topic}:0", "--before-offset", 1), "old_start") == [0]
    run(single, "topic", "trim", topic, "--before", "2100-01-04T12:00")
    assert run(single, "consume", topic, "--from-beginning", "-e").out == "3\n4\n"


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_a_stock_client_reads_what_produce_wrote(single, codec):
    topic = create_topic(single)
    options = ["-K", "::", "-H", "a=1", "-H", "a=2", "--null-marker", "NULL", "--compression", codec]
    written = ask(single, "produce", topic, *options, stdin=b"\xef\xbb\xbfk::v::w\r\nNULL::\xff\ngone::NULL")
    assert written == [{"partition": 0, "records": 3, "last_offset": 2}]
    messages = read(single, topic, 3)
    assert [(m.key(), m.value()) for m in messages] == [(b"k", b"v::w"), (None, b"\xff"), (b"gone", None)]
    assert messages[0].headers() == [("a", b"1"), ("a", b"2")]


def test_keys_go_to_the_partitions_that_java_chooses(single):
    topic, keys = create_topic(single, partitions=7), [b"\xe9" * n + b"k" for n in range(12)]
    client = producer(single, partitioner="murmur2")
    for key in keys:
        client.produce(topic, key, key=key)
    assert client.flush(30) == 0
    run(single, "produce", topic, "-K", ":", stdin=b"".join(key + b":\n" for key in keys))
    places = run(single, "consume", topic, "--from-beginning", "-e", "--print", "key,partition").out.splitlines()
    assert (len(places), len(set(places))) == (24, 12)


def test_produce_splits_large_batches_and_stops_at_a_bad_line(single):
    topic = create_topic(single, config={"max.message.bytes": 50_000})
    values = b"".join(b"%060d\n" % n for n in range(10_000))
    lines = b"".join(b"k:" + line for line in values.splitlines(keepends=True))
    assert "line 10001" in run(single, "produce", topic, "-K", ":", stdin=lines + b"bare\nk:late\n", code=FAILURE).err
    assert run(single, "consume", topic, "--from-beginning", "-e").stdout == values


def test_json_carries_any_record_to_another_topic_and_text_is_escaped(single):
    source, copy, client = create_topic(single), create_topic(single), producer(single, compression_type="zstd")
    client.produce(source, b"two\nlines\x1b[2J", key=b"\xff", headers=[("h", None)])
    assert client.flush(30) == 0
    lines = run(single, "consume", source, "--from-beginning", "-e", "--json").stdout
    assert json.loads(lines).items() >= {"key": {"base64": "/w=="}, "headers": [["h", None]]}.items()
    run(single, "produce", copy, "--from-json", stdin=lines)
    assert run(single, "consume", copy, "--from-beginning", "-e", "--json").stdout == lines
    shown = run(single, "consume", copy, "--offset", 0, "-e", "--print", "offset,headers,key,value").out
    assert shown == "0\th=null\t\\xff\ttwo\\nlines\\u{1b}[2J\n"


def test_consume_starts_and_stops_where_it_is_told(single):
    topic = daily(single)
    for options, expected in [
        (["--offset", 3, "-e"], "34"),
        (["--last", 3, "-n", 2], "23"),
        (["--since", "2100-01-03", "--until", JANUARY_2 + 3 * DAY], "12"),
        (["--since", "1h", "-e"], "01234"),
        (["--since", "2101-01-01", "-e"], ""),
    ]:
        assert "".join(run(single, "consume", topic, *options).out.split()) == expected, options
    assert "ends at 5" in run(single, "consume", topic, "--offset", 9, code=FAILURE).err


def test_consume_follows_what_produce_is_typed(single):
    topic = create_topic(single)
    consume, produce = command(single, "consume", topic, "--offset", 0, "-n", 2), command(single, "produce", topic)
    with (
        subprocess.Popen(consume, stdout=subprocess.PIPE) as reader,
        subprocess.Popen(produce, stdin=subprocess.PIPE, bufsize=0) as writer,
    ):
        for line in [b"one\n", b"two\n"]:
            writer.stdin.write(line)
            assert reader.stdout.readline() == line
    assert (reader.returncode, writer.returncode) == (0, 0)


def test_aborted_records_are_hidden_on_request_and_transaction_state_is_decoded(single):
    topic, name = create_topic(single), unique("tx")
    client = producer(single, transactional_id=name)
    client.init_transactions(30)
    for value, end in [(b"no", client.abort_transaction), (b"yes", client.commit_transaction)]:
        client.begin_transaction()
        client.produce(topic, value)
        assert client.flush(30) == 0
        end(30)
    assert run(single, "consume", topic, "--from-beginning", "-e").out == "no\nyes\n"
    eventually(lambda: run(single, "consume", topic, "--from-beginning", "-e", "--read-committed").out == "yes\n")
    states = ask_lines(single, "consume", "__transaction_state", "--from-beginning", "-e")
    ongoing = [s["value"] for s in states if s["key"]["transactional_id"] == name and s["value"]["state"] == "Ongoing"]
    assert column(ongoing, "partitions") == [{topic: [0]}] * 2


def test_segments_are_dumped_and_their_damage_is_found(new_cluster):
    cluster = new_cluster().start()
    topic = create_topic(cluster, config={"index.interval.bytes": 1})
    for value in [b"first", b"second", b"third"]:
        send(cluster, topic, [value])
    cluster[1].stop()
    [segment] = cluster[1].segments(topic)
    lines = ask_lines(None, "log", "dump", segment.parent, "--records")
    assert [(line["offset"], line["value"]) for line in lines if line["type"] == "record"][1] == (1, "second")
    assert 'value="third"' in run(None, "log", "dump", segment, "--records").out
    assert column(ask(None, "log", "verify", cluster[1].data), "records", "problem") == [(3, None)]

    whole, second = segment.read_bytes(), [line["position"] for line in lines if line["type"] == "batch"][1]
    segment.write_bytes(whole + bytes(5000))
    run(None, "log", "verify", segment)
    for damaged, problem in [
        (whole.replace(b"second", b"secund"), f"byte {second}: the batch fails its checksum"),
        (whole[:second] + bytes(8) + whole[second + 8 :], "below 1"),
        (whole[:-3], "ends inside the batch"),
        (whole[:second], "the index expects"),
        (whole + bytes(5000) + b"x", "no batch starts there"),
    ]:
        segment.write_bytes(damaged)
        assert problem in ask(None, "log", "verify", segment, code=NO)[0]["problem"]
    assert ask_lines(None, "log", "dump", segment, code=NO)[-1]["position"] == len(whole)


def test_exit_codes_tell_failures_apart(single):
    nobody = f"127.0.0.1:{free_port()}"
    assert nobody in run(None, "topic", "list", "--bootstrap-server", nobody, code=UNREACHABLE).err
    run(None, "topic", "--bootstrap-server", f"{nobody},{single.bootstrap}", "list")
    assert "HOST:PORT" in run(None, "topic", "list", "--bootstrap-server", "localhost", code=USAGE).err
    assert "there is no topic absent" in run(single, "consume", "absent", code=FAILURE).err


def test_a_closed_pipe_is_no_failure(single):
    topic = daily(single)
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        for words in [
            command(single, "consume", topic, "--from-beginning"),
            command(single, "topic", "list"),
            command(None, "completions", "bash"),
            command(None, "man"),
        ]:
            done = subprocess.run(words, stdout=pipe, stderr=subprocess.PIPE, timeout=30, check=False)
            assert (done.returncode, done.stderr) == (0, b""), words


def test_completions_and_man_pages_cover_the_commands(tmp_path):
    script = run(None, "completions", "bash").stdout
    assert b"ok-to-stop" in script
    subprocess.run(["bash", "-n"], input=script, check=True)
    assert "Exit codes" in run(None, "man").out
    run(None, "man", "--output", tmp_path / "man1")
    assert "shift" in (tmp_path / "man1" / "bobbin-group-reset.1").read_text()
