"""Settings of topics, brokers and groups, and clients' quotas."""

from typing import Any

from differential.messages import Message
from differential.probe import NOT_UTF8, Probe

TOPIC, BROKER, LOGGERS, GROUP = 2, 4, 8, 32
SET, DELETE, APPEND, SUBTRACT = range(4)

TOPIC_VALUES = {
    "retention.ms": ["", " 5 ", "+5", "-2", "1.0", "0x10", "9223372036854775808", NOT_UTF8],
    "retention.bytes": ["-2"],
    "segment.bytes": ["1048575", "1048576", "2147483648"],
    "segment.ms": ["0"],
    "segment.index.bytes": ["3", "4"],
    "max.message.bytes": ["-1", "0"],
    "min.insync.replicas": ["0", "99"],
    "cleanup.policy": ["", "Compact", "compact, delete", "delete,delete", "delete,", "none"],
    "compression.type": ["none", "uncompressed", "GZIP"],
    "compression.gzip.level": ["0", "-1", "10"],
    "min.cleanable.dirty.ratio": ["1", "1.1", "NaN", "1e-1", ".5", "0.5f"],
    "message.timestamp.type": ["createtime"],
    "preallocate": ["TRUE", "1"],
    "max.compaction.lag.ms": ["0"],
    "local.retention.ms": ["-3"],
    "remote.storage.enable": ["true"],
    "leader.replication.throttled.replicas": ["*", "0:1, 1:1", "0", "*,0:1"],
    "message.format.version": ["3.0"],
}


def _codes(response: Message) -> list[int]:
    return [it["error_code"] for it in response["responses"]]


def _edit(p: Probe, case: str, kind: int, name: str, *edits: tuple[str, int, str | None], times: int = 1) -> None:
    configs = [{"name": key, "config_operation": operation, "value": value} for key, operation, value in edits]
    resources = [{"resource_type": kind, "resource_name": name, "configs": configs}] * times
    p.ask(case, "IncrementalAlterConfigs", 1, _codes, resources=resources, validate_only=True)


def topic_values(p: Probe) -> None:
    p.create("valued")
    for key, values in TOPIC_VALUES.items():
        for value in values:
            _edit(p, f"{key} = {value!a}", TOPIC, "valued", (key, SET, value))


def alter_configs(p: Probe) -> None:
    p.create("altered")
    resources = [(TOPIC, "altered"), (TOPIC, "missing"), (TOPIC, ""), (TOPIC, "a b"), (BROKER, "1"), (BROKER, "")]
    resources += [(BROKER, "9"), (BROKER, "x"), (LOGGERS, "1"), (LOGGERS, ""), (GROUP, "g"), (GROUP, ""), (0, "x")]
    for kind, name in *resources, (99, "x"):
        asked = [{"resource_type": kind, "resource_name": name}]
        p.ask(f"nothing of {kind} {name!r}", "AlterConfigs", resources=asked, validate_only=True)
        p.ask(f"nothing of {kind} {name!r}", "IncrementalAlterConfigs", 0, resources=asked, validate_only=True)
    edits: list[tuple[str, int, str | None]] = [
        ("retention.ms", operation, "5") for operation in (DELETE, APPEND, SUBTRACT, 4, -1)
    ]
    edits += [("retention.ms", SET, None), ("nothing", SET, "1"), ("nothing", DELETE, None), ("nothing", APPEND, "1")]
    edits += [("cleanup.policy", APPEND, "compact"), ("cleanup.policy", SUBTRACT, "delete")]
    for edit in edits:
        _edit(p, f"a topic's {edit}", TOPIC, "altered", edit)
    _edit(p, "a setting twice", TOPIC, "altered", *[("retention.ms", SET, "5")] * 2)
    _edit(p, "a resource twice", TOPIC, "altered", times=2)
    values = [("log.retention.ms", "x"), ("log.retention.ms", "5"), ("log.dirs", "/x"), ("nothing", "1")]
    values += [("min.insync.replicas", "1"), ("max.connections", "-1"), ("log.retention.hours", "5")]
    values += [("cordoned.log.dirs", value) for value in ("*", "", "/nowhere", "*,/nowhere")]
    for key, value in values:
        for name in "1", "":
            _edit(p, f"broker {name!r} with {key} = {value}", BROKER, name, (key, SET, value))
    for value in "1", "50000", "x":
        _edit(p, f"a group's session of {value}", GROUP, "g", ("consumer.session.timeout.ms", SET, value))
    _edit(p, "a group's unknown setting", GROUP, "g", ("nothing", SET, "1"))
    _edit(p, "an unknown logger", LOGGERS, "1", ("no such logger", SET, "INFO"))
    _edit(p, "an unknown level", LOGGERS, "1", ("root", SET, "LOUD"))


def describe_configs(p: Probe) -> None:
    p.create("described", retention_ms=" 5 ")

    def ask(case: str, kind: int, name: str, keys: list[str], times: int = 1, **more: Any) -> None:
        resources = [{"resource_type": kind, "resource_name": name, "configuration_keys": keys}] * times
        p.ask(case, "DescribeConfigs", resources=resources, **more)

    ask("a topic's own", TOPIC, "described", ["retention.ms"], include_synonyms=True)
    ask("a default", TOPIC, "described", ["cleanup.policy", "cleanup.policy"], include_synonyms=True)
    ask("a resource twice", TOPIC, "described", ["retention.ms"], times=2)
    ask("a broker's", BROKER, "1", ["node.id", "cordoned.log.dirs"])
    resources = [(TOPIC, name) for name in ("described", "missing", "", "a b", NOT_UTF8)]
    resources += [(BROKER, name) for name in ("", "9", "x", "01")] + [(LOGGERS, ""), (LOGGERS, "9")]
    for kind, name in *resources, (GROUP, ""), (GROUP, "g"), (0, "x"), (99, "x"):
        ask(f"an unknown key of {kind} {name!a}", kind, name, ["nothing"])
    for kinds in [BROKER], [LOGGERS, LOGGERS], [0], [BROKER, 99]:
        p.ask(f"types {kinds}", "ListConfigResources", 1, resource_types=kinds)
    p.ask("subscriptions to metrics", "ListConfigResources", 0)


def quotas(p: Probe) -> None:
    def alter(case: str, entity: Any, *ops: tuple[str, float], times: int = 1, validate_only: bool = True) -> None:
        entry: Message = {"entity": [{"entity_type": kind, "entity_name": name} for kind, name in entity]}
        entry["ops"] = [{"key": key, "value": value} for key, value in ops]
        p.ask(case, "AlterClientQuotas", entries=[entry] * times, validate_only=validate_only)

    user, rate = ("user", "quoted"), ("producer_byte_rate", 1000.0)
    entities: list[Any] = [[], [("user", None)], [("user", "")], [("user", NOT_UTF8)], [("other", "x")], [user, user]]
    for entity in *entities, [user, ("ip", "127.0.0.9")], [("ip", "127.0.0.9")], [user, ("client-id", None)]:
        alter(f"entity {entity!a}", entity, rate)
    alter("a long name", [("user", "é" * 600)], rate)
    for value in 0.0, -1.0, 1.5, 1e19, float("inf"), float("nan"):
        alter(f"a rate of {value}", [user], ("consumer_byte_rate", value))
    for key in "request_percentage", "controller_mutation_rate", "connection_creation_rate", "nothing":
        alter(f"{key} of 1.5", [user], (key, 1.5))
    alter("no changes", [user])
    alter("a key twice", [user], rate, rate)
    alter("an entity twice", [user], rate, times=2)
    alter("a real change", [user], rate, validate_only=False)
    p.settle()
    filters: list[Any] = [[("user", 0, "quoted")], [("user", 0, None)], [("user", 1, None)], [("user", 1, "x")]]
    filters += [[("user", 2, None)], [("user", 2, "x")], [("user", 3, None)], [("other", 2, None)], [("", 2, None)]]
    filters += [[], [("user", 2, None)] * 2, [("user", 2, None), ("ip", 2, None)], [("ip", 2, None)]]
    for parts in filters:
        components = [{"entity_type": kind, "match_type": how, "match": name} for kind, how, name in parts]
        p.ask(f"filter {parts}", "DescribeClientQuotas", components=components)
    p.ask("a strict filter of nothing", "DescribeClientQuotas", strict=True)


SCENARIOS = [topic_values, alter_configs, describe_configs, quotas]
