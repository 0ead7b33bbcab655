"""Settings from KAFKA_* variables."""

from collections.abc import Callable
from pathlib import Path

import pytest

from clients import create_topic
from cluster import KAFKA_HOME, Cluster, free_port
from commands import run
from wire import Connection

pytestmark = pytest.mark.skipif(bool(KAFKA_HOME), reason="only Kafka's image reads them, and its scripts do not")

IMAGE_SETTINGS = Path(__file__).parents[2] / "tuning/docker/server.properties"


def test_settings_in_the_environment_apply_as_in_kafkas_image(
    new_cluster: Callable[..., Cluster], monkeypatch: pytest.MonkeyPatch
) -> None:
    cluster, port = new_cluster(), free_port()
    settings, door = cluster[1].properties, f"MY_DOOR://127.0.0.1:{port}"
    protocols = settings["listener.security.protocol.map"]
    monkeypatch.setenv("KAFKA_NUM_PARTITIONS", "7")
    monkeypatch.setenv("KAFKA_LISTENERS", f"{settings['listeners']},{door}")
    monkeypatch.setenv("KAFKA_ADVERTISED_LISTENERS", f"{settings['advertised.listeners']},{door}")
    monkeypatch.setenv("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", f"{protocols},MY_DOOR:SASL_PLAINTEXT")
    monkeypatch.setenv("KAFKA_LISTENER_NAME_MY__DOOR_SASL_ENABLED_MECHANISMS", "SCRAM-SHA-512")
    monkeypatch.setenv("KAFKA_HEAP_OPTS", "-Xmx1G")
    monkeypatch.setenv("KAFKA_SSL_PORT", "tcp://127.0.0.1:9093")
    cluster.start()
    with Connection(cluster[1].port) as c:
        assert len(c.describe(create_topic(cluster, partitions=-1)).partitions) == 7
    with Connection(port) as c:
        assert c.call("SaslHandshake", 1, mechanism="PLAIN").mechanisms == ["SCRAM-SHA-512"]
    assert "KAFKA_" not in cluster[1].output()


def test_config_check_shows_where_each_value_is_from(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("CLUSTER_ID", "abc")
    monkeypatch.setenv("KAFKA_NODE_ID", "2")
    monkeypatch.setenv("KAFKA_ADVERTISED_LISTENERS", "SASL_PLAINTEXT://localhost:9094")
    monkeypatch.setenv("KAFKA_SASL_ENABLED_MECHANISMS", "SCRAM-SHA-256")
    monkeypatch.setenv("KAFKA_SASL_SCRAM_SEED_USERS", "SCRAM-SHA-256=[name=admin,password=hunter2]")
    monkeypatch.setenv("KAFKA_UNHEARD_OF", "hunter2")
    done = run(None, "config", "check", IMAGE_SETTINGS, "--override", "node.id=3")
    for line in [
        "admin.listener=0.0.0.0:9644  (line ",
        "cluster.id=abc  (CLUSTER_ID)",
        "node.id=3  (--override)",
        "listeners=SASL_PLAINTEXT://:9094  (KAFKA_ADVERTISED_LISTENERS)",
        "sasl.scram.seed.users=[hidden]  (KAFKA_SASL_SCRAM_SEED_USERS)",
    ]:
        assert line in done.out
    assert "KAFKA_UNHEARD_OF: unknown setting" in done.err
    assert "hunter2" not in done.out + done.err
    assert "node.id=2  (KAFKA_NODE_ID)" in run(None, "config", "check").out
