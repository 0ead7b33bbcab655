"""Dynamic settings, quotas, and limits on connections."""

import contextlib
import time

import pytest

from clients import BROKER, TOPIC, alter_config, call, create_topic, describe_config, leader, numbered, send, wait_isr
from cluster import Cluster, eventually
from wire import Connection, batch, fetch_fields, produce_fields

NOT_ENOUGH_REPLICAS, INVALID_CONFIG, INVALID_REQUEST = 19, 40, 42
EXACT, DEFAULT, ANY = 0, 1, 2


def set_quota(cluster, entity, limits, **options):
    parts = [{"entity_type": kind, "entity_name": name} for kind, name in entity.items()]
    ops = [{"key": key, "value": float(value or 0), "remove": value is None} for key, value in limits.items()]
    return (
        call(cluster, "AlterClientQuotas", 1, entries=[{"entity": parts, "ops": ops}], **options).entries[0].error_code
    )


@contextlib.contextmanager
def quota(cluster, entity, **limits):
    assert set_quota(cluster, entity, limits) == 0
    try:
        yield
    finally:
        assert set_quota(cluster, entity, dict.fromkeys(limits)) == 0


def fetch_anew(cluster, topic):
    with Connection(cluster[1].port) as c:
        return c.fetch(topic, 0).records


def is_served(stack, node):
    try:
        return stack.enter_context(Connection(node.port, timeout=5)).call("ApiVersions", 0).error_code == 0
    except ConnectionError:
        return False


def test_quotas_are_described_by_filter_and_bad_ones_are_refused(single):
    def found(*components, strict=False):
        asked = [{"entity_type": kind, "match_type": how, "match": name} for kind, how, name in components]
        reply = call(single, "DescribeClientQuotas", 1, components=asked, strict=strict)
        return sorted(entry.values[0].value for entry in reply.entries)

    with (
        quota(single, {"user": "ann"}, producer_byte_rate=1),
        quota(single, {"user": "ann", "client-id": None}, consumer_byte_rate=2),
        quota(single, {"user": None, "client-id": "etl"}, request_percentage=3.5),
    ):
        assert found() == found(("user", ANY, None)) == [1, 2, 3.5]
        assert found(("user", EXACT, "ann")) == [1, 2]
        assert found(("user", EXACT, "ann"), strict=True) == [1]
        assert found(("user", DEFAULT, None)) == found(("client-id", EXACT, "etl")) == [3.5]
    assert set_quota(single, {"user": "ann"}, {"producer_byte_rate": 5}, validate_only=True) == 0
    for entity, limits in (
        ({"user": "ann"}, {"producer_byte_rate": -1}),
        ({"user": "ann"}, {"producer_byte_rate": 1.5}),
        ({"user": "ann"}, {"request_percentage": float("nan")}),
        ({"user": "ann"}, {"bytes": 1}),
        ({"team": "a"}, {"producer_byte_rate": 1}),
    ):
        assert set_quota(single, entity, limits) == INVALID_REQUEST
    assert found() == []


@pytest.mark.beyond
def test_a_quota_is_shared_by_all_connections_and_a_throttled_one_is_not_read(single):
    topic, began = create_topic(single), time.monotonic()
    with quota(single, {"user": None}, producer_byte_rate=200_000), contextlib.ExitStack() as stack:
        connections = [stack.enter_context(Connection(single[1].port)) for _ in range(4)]
        waits = []
        for c in connections * 3:
            waits.append(c.call("Produce", 9, **produce_fields(topic, batch([bytes(50_000)]))).throttle_time_ms)
        for c in connections:
            c.call("ApiVersions", 0)
    # 600 kB, of which the first second's worth is free. A shard may learn of one request late.
    assert waits[0] == 0 and time.monotonic() - began > 1.7


@pytest.mark.beyond
def test_fetches_and_request_time_are_throttled(single):
    topic = create_topic(single)
    send(single, topic, numbered(1000, size=1000), batch_size=20_000)
    with quota(single, {"client-id": "wire"}, consumer_byte_rate=100_000), Connection(single[1].port) as c:
        replies = [c.call("Fetch", 12, **fetch_fields(topic, {0: 0}))]
        eventually(
            lambda: replies.append(c.call("Fetch", 12, **fetch_fields(topic, {0: 0}))) or replies[-1].throttle_time_ms
        )
        assert 0 < max(len(reply.responses[0].partitions[0].records) for reply in replies) <= 100_000
        eventually(lambda: not fetch_anew(single, topic))
    with quota(single, {"client-id": None}, request_percentage=0.1), Connection(single[1].port) as c:
        eventually(lambda: any(c.call("Metadata", 9, topics=None).throttle_time_ms for _ in range(200)))


def test_limits_on_connections_change_live_and_spare_followers(new_cluster):
    cluster = new_cluster(2, voters=1).start()
    node, topic = cluster[1], create_topic(cluster, assignment=[[1, 2]])
    with Connection(node.port) as admin:

        def limit(key, value):
            configs = [{"name": key, "config_operation": 0, "value": str(value)}]
            resources = [{"resource_type": BROKER, "resource_name": "1", "configs": configs}]
            assert admin.call("IncrementalAlterConfigs", 1, resources=resources).responses[0].error_code == 0

        def further_connections():
            with contextlib.ExitStack() as stack:
                return sum(is_served(stack, node) for _ in range(6))

        for key, value, further in (
            ("max.connections.per.ip", 3, 2),
            ("max.connections.per.ip.overrides", "127.0.0.1:5", 4),
            ("max.connections", 1, 0),
        ):
            limit(key, value)
            eventually(lambda further=further: further_connections() == further)
        cluster[2].kill()
        cluster[2].start()
        eventually(lambda: len(admin.describe(topic).partitions[0].isr_nodes) == 2)


def test_a_cluster_default_of_min_isr_binds_leaders_and_the_controller(new_cluster):
    cluster = new_cluster(2, voters=1).start()
    topic = create_topic(cluster, assignment=[[1, 2]])
    assert alter_config(cluster, BROKER, 1, {"min.insync.replicas": 2}) == INVALID_CONFIG
    assert alter_config(cluster, BROKER, "", {"min.insync.replicas": 2}) == 0
    cluster[2].kill()
    wait_isr(cluster, topic, [1])
    with Connection(leader(cluster, topic).port) as c:
        assert c.produce(topic, batch([b"v"])).error_code == NOT_ENOUGH_REPLICAS
        assert alter_config(cluster, BROKER, "", {"min.insync.replicas": ""}, operation=1) == 0
        assert c.produce(topic, batch([b"v"])).error_code == 0


def test_dynamic_settings_are_described_with_their_sources_and_checked(single):
    topic = create_topic(single)
    assert alter_config(single, BROKER, "", {"log.retention.ms": 90_000_000, "num.io.threads": 4}) == 0
    assert alter_config(single, BROKER, 1, {"log.retention.ms": 80_000_000}) == 0
    assert alter_config(single, BROKER, 1, {"log.cleanup.policy": "compact"}, operation=2) == 0
    settings = describe_config(single, TOPIC, topic)
    assert [(s.value, s.source) for s in settings["retention.ms"].synonyms][:2] == [("80000000", 2), ("90000000", 3)]
    assert settings["cleanup.policy"].value == "delete,compact"
    assert sorted(describe_config(single, BROKER, "")) == ["log.retention.ms", "num.io.threads"]
    own = describe_config(single, BROKER, 1)
    assert (own["log.retention.ms"].read_only, own["log.dirs"].read_only) == (False, True)
    for bad in ({"log.retention.ms": "soon"}, {"max.connections.per.ip.overrides": "a:b"}):
        assert alter_config(single, BROKER, 1, bad) == INVALID_REQUEST
    assert alter_config(single, BROKER, 1, {"max.connections": 0}) == INVALID_CONFIG
    for name in ("", "1"):
        reply = call(
            single, "AlterConfigs", 2, resources=[{"resource_type": BROKER, "resource_name": name, "configs": []}]
        )
        assert reply.responses[0].error_code == 0
    assert describe_config(single, TOPIC, topic)["retention.ms"].config_source == 5
    listed = call(single, "ListConfigResources", 1, resource_types=[TOPIC]).config_resources
    assert topic in [resource.resource_name for resource in listed]


@pytest.mark.parametrize(
    ("key", "for_one", "for_all"),
    [
        ("sasl.kerberos.min.time.before.relogin", 0, INVALID_REQUEST),
        ("sasl.login.refresh.buffer.seconds", 0, INVALID_REQUEST),
        ("remote.fetch.max.wait.ms", 0, 0),
        ("group.consumer.assignment.interval.ms", 0, 0),
        ("sasl.login.retry.backoff.ms", INVALID_REQUEST, INVALID_REQUEST),
    ],
)
def test_a_setting_without_effect_changes_where_kafka_lets_it(
    single: Cluster, key: str, for_one: int, for_all: int
) -> None:
    assert alter_config(single, BROKER, 1, {key: 580}) == for_one
    described = describe_config(single, BROKER, 1)[key]
    assert (described.value == "580", described.read_only) == (for_one == 0, for_one != 0)
    assert alter_config(single, BROKER, "", {key: 580}) == for_all
    assert (key in describe_config(single, BROKER, "")) == (for_all == 0)
    for name in (1, ""):
        assert alter_config(single, BROKER, name, {key: ""}, operation=1) == 0
