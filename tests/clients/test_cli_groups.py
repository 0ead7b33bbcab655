"""`bobbin group`."""

from datetime import datetime, timedelta, timezone

import pytest
from confluent_kafka import TopicPartition

from clients import consumer, create_topic, numbered, poll, send, unique
from commands import FAILURE, ask, ask_lines, column, run

pytestmark = pytest.mark.beyond


@pytest.fixture
def topic(single):
    """Two partitions, which hold the offsets 2 to 9 and 0 to 9."""
    topic = create_topic(single, partitions=2)
    for partition in range(2):
        send(single, topic, numbered(10), partition)
    run(single, "topic", "trim", f"{topic}:0", "--before-offset", 2)
    return topic


def reset(cluster, group, *options):
    return column(ask(cluster, "group", "reset", group, *options), "new_offset")


def offsets(cluster, group):
    return column(ask(cluster, "group", "describe", group)[0]["offsets"], "offset")


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_live_group_is_described_and_cannot_be_changed(single, topic, protocol):
    group = unique("g\x1b[2J")
    client = consumer(single, group, group_protocol=protocol, client_id="reader")
    try:
        client.subscribe([topic])
        poll(client, 18)
        client.commit(offsets=[TopicPartition(topic, 0, 1), TopicPartition(topic, 1, 7)], asynchronous=False)
        [found] = ask(single, "group", "describe", group)
        assert (found["protocol"], found["state"], found["coordinator"], found["lag"]) == (protocol, "Stable", 1, 12)
        assert column(found["offsets"], "offset", "end", "lag", "headroom") == [(1, 10, 9, -1), (7, 10, 3, 7)]
        assert column(found["members"], "client_id", "partitions") == [("reader", 2)]
        assert column(found["offsets"], "member") == column(found["members"], "member") * 2

        assert group in column(ask(single, "group", "list", "--state", "stable"), "group")
        assert group not in column(ask(single, "group", "list", "--state", "empty"), "group")
        shown = run(single, "group", "describe")
        assert "were deleted before" in shown.err
        assert "\x1b" not in shown.out + shown.err

        refusal = run(single, "group", "reset", group, "--all-topics", "--to-latest", "--execute", code=FAILURE)
        assert "stop its consumers" in refusal.err
        assert "NonEmptyGroup" in run(single, "group", "delete", group, code=FAILURE).err
    finally:
        client.close()
    records = ask_lines(single, "consume", "__consumer_offsets", "--from-beginning", "-e")
    values = {(r["key"]["type"], r["key"].get("partition")): r["value"] for r in records if r["key"]["group"] == group}
    assert values["offset", 1]["offset"] == 7
    assert ("classic_group" if protocol == "classic" else "current_assignment", None) in values


def test_each_kind_of_reset_is_a_dry_run_until_executed(single, topic):
    group = unique("g")
    assert reset(single, group, "--topic", topic, "--to-offset", 5, "--create", "--execute") == [5, 5]
    for options, expected in [
        (["--to-earliest"], [2, 0]),
        (["--to-latest"], [10, 10]),
        (["--to-current"], [5, 5]),
        (["--to-offset", 99], [10, 10]),
        (["--shift-by", -4], [2, 1]),
        (["--to-datetime", "2001-01-01T00:00:00.000"], [2, 0]),
        (["--to-datetime", (datetime.now(timezone(timedelta(hours=2))) + timedelta(hours=1)).isoformat()], [10, 10]),
        (["--by-duration", "PT1H"], [2, 0]),
    ]:
        assert reset(single, group, "--all-topics", *options) == expected, options
    assert offsets(single, group) == [5, 5]
    reset(single, group, "--topic", f"{topic}:1", "--shift-by", 3, "--execute")
    client = consumer(single, group)
    assert [p.offset for p in client.committed([TopicPartition(topic, p) for p in range(2)], 30)] == [5, 8]
    client.close()


def test_exported_offsets_come_back_also_from_a_spreadsheet(single, topic, tmp_path):
    group, file = unique("g"), tmp_path / "offsets.csv"
    exported = run(single, "group", "reset", group, "--topic", topic, "--to-earliest", "--export").out
    assert exported == f"{topic},0,2\n{topic},1,0\n"
    resaved = ("My offsets,,\n\nTopic,Partition,Offset\n" + exported).replace("\n", "\r\n")
    for saved in [exported.encode(), resaved.replace(",", ";").encode("utf-8-sig"), resaved.encode("utf-16")]:
        file.write_bytes(saved)
        assert reset(single, group, "--from-file", file, "--create", "--execute") == [2, 0]
    file.write_text(f"{topic},0,9\n{topic},2,9\n")
    assert "no partition 2" in run(single, "group", "reset", group, "--from-file", file, "--execute", code=FAILURE).err
    assert offsets(single, group) == [2, 0]


def test_offsets_and_then_the_group_are_deleted(single, topic):
    group = unique("g")
    reset(single, group, "--topic", topic, "--to-earliest", "--create", "--execute")
    run(single, "group", "delete-offsets", group, f"{topic}:0")
    assert offsets(single, group) == [0]
    assert ask(single, "group", "delete", group) == [{"group": group, "deleted": True}]
    assert "there is no group" in run(single, "group", "describe", group, code=FAILURE).err
