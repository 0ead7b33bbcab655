"""The cluster itself: versions, the quorum, ACLs and users."""

from typing import Any

from differential.messages import Message
from differential.probe import NOT_UTF8, UNKNOWN_ID, Probe


def _code(response: Message) -> Any:
    return response["error_code"]


def handshakes(p: Probe) -> None:
    for name, version in ("a", "1"), ("", ""), ("a b", "1"), ("a", "-1"), ("é", "1"), (NOT_UTF8, "1"), ("a.b-c", "1.0"):
        software = {"client_software_name": name, "client_software_version": version}
        p.ask(f"software {name!a} {version!r}", "ApiVersions", [0, 3, 4], _code, **software)
    p.ask("a listener without SASL", "SaslHandshake", mechanism="PLAIN")
    p.ask("a listener without SASL", "SaslAuthenticate", auth_bytes=b"x")


def nodes(p: Probe) -> None:
    p.ask("the operations", "DescribeCluster", include_cluster_authorized_operations=True)
    for kind in 0, 2, 3:
        p.ask(f"endpoint type {kind}", "DescribeCluster", [1, 2], endpoint_type=kind)

    def codes(response: Message) -> Any:
        partitions = [(topic, it) for topic in response["topics"] for it in topic["partitions"]]
        found = [{"topic": t["topic_name"], "index": it["partition_index"], "code": _code(it)} for t, it in partitions]
        return {"error_code": _code(response), "partitions": found}

    log = "__cluster_metadata"
    for name, indexes in (log, [0]), (log, [1]), (log, []), (log, [0, 0]), ("other", [0]):
        topics = [{"topic_name": name, "partitions": [{"partition_index": index} for index in indexes]}]
        p.ask(f"{name} {indexes}", "DescribeQuorum", None, codes, topics=topics)
    p.ask("no topics", "DescribeQuorum", None, codes)
    for node in 9, -1:
        p.ask(f"broker {node}", "UnregisterBroker", broker_id=node)
    voter = {"voter_id": 9, "voter_directory_id": UNKNOWN_ID}
    listeners = [{"name": "CONTROLLER", "host": "127.0.0.1", "port": 0}]
    p.ask("another cluster", "AddRaftVoter", cluster_id="other", timeout_ms=1000, listeners=listeners, **voter)
    p.ask("no listeners", "AddRaftVoter", timeout_ms=1000, **voter)
    p.ask("another cluster", "RemoveRaftVoter", cluster_id="other", **voter)
    p.ask("a negative id", "RemoveRaftVoter", **voter | {"voter_id": -1})
    for feature, level, kind in ("nothing", 1, 1), ("nothing", 0, 2), ("nothing", -1, 1), ("", 1, 1), ("nothing", 1, 9):
        updates = [{"feature": feature, "max_version_level": level, "upgrade_type": kind}]
        p.ask(f"{feature!r} to {level} by type {kind}", "UpdateFeatures", feature_updates=updates)
    p.ask("no features", "UpdateFeatures")


def acls(p: Probe) -> None:
    usual: Message = {"resource_type": 2, "resource_name": "guarded", "resource_pattern_type": 3}
    usual |= {"principal": "User:a", "host": "*", "operation": 3, "permission_type": 3}
    odd: dict[str, list[Any]] = {
        "resource_type": [0, 1, 4, 7, 99],
        "resource_name": ["", NOT_UTF8, "é" * 3000],
        "resource_pattern_type": [0, 1, 2, 99],
        "principal": ["", "a", "User:", ":a", "Group:a"],
        "host": ["", "no host"],
        "operation": [0, 1, 14, 99],
        "permission_type": [0, 1, 99],
    }
    for key, values in odd.items():
        for value in values:
            p.ask(f"{key} {value!a:.20}", "CreateAcls", 3, creations=[usual | {key: value}])
    p.ask("nothing", "CreateAcls")
    p.ask("an ACL twice", "CreateAcls", creations=[usual | {"resource_name": "twice"}] * 2)
    p.settle()
    wide: Message = {"resource_type_filter": 1, "resource_name_filter": "twice", "pattern_type_filter": 1}
    wide |= {"principal_filter": None, "host_filter": None, "operation": 1, "permission_type": 1}
    changes: list[Message] = [{key: 0} for key in ("resource_type_filter", "pattern_type_filter", "operation")]
    changes += [{"permission_type": 99}, {"principal_filter": ""}, {"host_filter": ""}, {"resource_name_filter": ""}]
    for change in *changes, {"resource_name_filter": NOT_UTF8}, {"pattern_type_filter": 2}:
        p.ask(f"filter {change!a}", "DescribeAcls", **wide | change)
        p.ask(f"filter {change!a}", "DeleteAcls", 3, filters=[wide | change])
    p.ask("nothing", "DeleteAcls")


def users(p: Probe) -> None:
    usual = {"name": "u", "mechanism": 1, "iterations": 4096, "salt": b"salt", "salted_password": bytes(32)}
    changes: list[Message] = [{"name": ""}, {"mechanism": 0}, {"mechanism": 9}, {"name": NOT_UTF8}]
    changes += [{"iterations": count} for count in (-1, 4095, 16385)]
    changes += [{"name": "v", "salt": b""}, {"name": "w", "salted_password": b""}, {"name": "é" * 600}, {}]
    for change in changes:
        p.ask(f"set {change!a:.40}", "AlterUserScramCredentials", upsertions=[usual | change])
    p.ask("set twice", "AlterUserScramCredentials", upsertions=[usual] * 2)
    p.ask("set and delete", "AlterUserScramCredentials", upsertions=[usual], deletions=[{"name": "u", "mechanism": 1}])
    for name, mechanism in ("u", 2), ("u", 0), ("", 1), ("missing", 1):
        p.ask(
            f"delete {name!r} {mechanism}",
            "AlterUserScramCredentials",
            deletions=[{"name": name, "mechanism": mechanism}],
        )
    p.settle()
    for names in ["u"], ["u", "u"], ["missing"], [""], [NOT_UTF8]:
        p.ask(f"users {names!a}", "DescribeUserScramCredentials", users=[{"name": name} for name in names])


SCENARIOS = [handshakes, nodes, acls, users]
