"""`bobbin config` and `bobbin quota`."""

import pytest

from clients import create_topic
from commands import FAILURE, ask, column, run, settings

pytestmark = pytest.mark.beyond


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_and_command_config_come_from_files_in_any_encoding(single, tmp_path, encoding):
    topic, file, client = create_topic(single), tmp_path / "topic.properties", tmp_path / "client.properties"
    file.write_bytes("Retention.ms = 7000 \r\n\r\n# café\r\ncleanup.policy=compact,delete\r\n".encode(encoding))
    client.write_bytes(f"bootstrap.servers={single.bootstrap}\r\n".encode(encoding))
    run(None, "config", "set", "--topic", topic, "--file", file, "--command-config", client)
    assert settings(single, "--topic", topic).items() >= {
        ("retention.ms", "7000"),
        ("cleanup.policy", "compact,delete"),
    }


@pytest.mark.parametrize(
    ("owner", "key", "value", "source"),
    [
        (["--topic", "configured"], "retention.ms", "7000", "topic"),
        (["--group", "configured"], "consumer.session.timeout.ms", "50000", "group"),
        (["--broker", 1], "log.retention.ms", "70000000", "broker"),
        (["--cluster"], "log.retention.ms", "80000000", "cluster"),
        (["--loggers", 1], "bobbin::storage", "DEBUG", "logger"),
    ],
)
def test_a_setting_is_set_read_and_unset(single, owner, key, value, source):
    run(single, "topic", "create", "configured", "--if-not-exists")
    run(single, "config", "set", *owner, f"{key}={value}", "--dry-run")
    assert settings(single, *owner).get(key) != value
    run(single, "config", "set", *owner, f"{key}={value}")
    assert column(ask(single, "config", "get", *owner, key), "value", "source") == [(value, source)]
    run(single, "config", "unset", *owner, key)
    assert settings(single, *owner).get(key) != value
    assert "no setting no.such" in run(single, "config", "get", *owner, "no.such", code=FAILURE).err


def test_each_logger_is_shown_once(single):
    shown = settings(single, "--loggers", 1)
    assert "bobbin::storage" in shown and "bobbin.storage" not in shown


def test_quotas_are_set_listed_and_unset(single):
    run(single, "quota", "set", "--default-user", "--client-id", "etl", "producer_byte_rate=2MiB")
    run(single, "quota", "set", "--user", "ann", "request_percentage=12.5", "consumer_byte_rate=1000")
    run(single, "quota", "unset", "--user", "ann", "consumer_byte_rate")
    assert column(ask(single, "quota", "list"), "user", "client_id", "quota", "limit") == [
        ("<default>", "etl", "producer_byte_rate", 2 << 20),
        ("ann", None, "request_percentage", 12.5),
    ]
