"""Groups of both protocols, and their offsets."""

from typing import Any

from differential.messages import Message
from differential.probe import MAX_INT, NOT_UTF8, UNKNOWN_ID, Probe

OFFER: Message = {"session_timeout_ms": 60_000, "rebalance_timeout_ms": 60_000, "protocol_type": "any"}
OFFER["protocols"] = [{"name": "first", "metadata": b"m"}]


def find_coordinator(p: Probe) -> None:
    for key in "", NOT_UTF8:
        p.ask(f"group {key!a}", "FindCoordinator", key=key, coordinator_keys=[key])
    for kind in 1, 2, 3, -1:
        p.ask(f"an empty key of type {kind}", "FindCoordinator", [1, 6], key_type=kind, coordinator_keys=[""])
    p.ask("no keys", "FindCoordinator", 6)
    p.ask("a key twice", "FindCoordinator", 4, coordinator_keys=["g", "g"])


def joining(p: Probe) -> None:
    changes: list[Message] = [{"group_id": ""}, {"member_id": "stranger"}, {"protocol_type": ""}, {"protocols": []}]
    changes += [{"session_timeout_ms": ms} for ms in (-1, 0, MAX_INT)]
    for number, change in enumerate(changes):
        p.ask(f"{change}", "JoinGroup", **{"group_id": f"refused-{number}", **OFFER, **change})
    p.ask("a group id that is not UTF-8", "JoinGroup", 0, group_id=NOT_UTF8, **OFFER)
    p.ask("no member id", "JoinGroup", [4, 9], group_id="pending", **OFFER)
    p.ask("an empty instance id", "JoinGroup", 5, group_id="empty-instance", group_instance_id="", **OFFER)
    p.ask("a nameless protocol", "JoinGroup", 3, group_id="nameless", **OFFER | {"protocols": [{"name": ""}]})
    p.client_id = NOT_UTF8
    p.ask("a client id that is not UTF-8", "JoinGroup", 3, group_id="odd-client", **OFFER)


def classic_members(p: Probe) -> None:
    p.create("classic")
    joined = p.ask("a static member", "JoinGroup", 9, group_id="classic", group_instance_id="i", **OFFER)
    member = {"group_id": "classic", "member_id": joined["member_id"], "generation_id": 1}
    offsets = [{"name": "classic", "partitions": [{"committed_offset": 1}]}]

    def commit(case: str, generation_id: int, **fields: Any) -> None:
        p.ask(case, "OffsetCommit", [2, 9], generation_id_or_member_epoch=generation_id, topics=offsets, **fields)

    p.ask("before the sync", "Heartbeat", **member)
    commit("before the sync", **member)
    p.ask("before the sync", "DescribeGroups", groups=["classic"])
    protocol = {"protocol_type": "any", "protocol_name": "first"}
    for change in {"protocol_type": "other"}, {"protocol_name": "other"}, {"protocol_name": None}:
        p.ask(f"{change}", "SyncGroup", 5, **member, **protocol | change)
    shares = [{"member_id": it, "assignment": b"a"} for it in (joined["member_id"], "stranger")]
    p.ask("a share for a stranger", "SyncGroup", **member, **protocol, assignments=shares)
    changes: list[Message] = [{"group_id": ""}, {"group_id": "missing"}, {"member_id": ""}, {"member_id": "stranger"}]
    changes += [{"generation_id": 0}, {"generation_id": -1}, {"generation_id": 2}, {"group_instance_id": "other"}]
    for change in *changes, {"group_instance_id": "i", "member_id": "stranger"}, {"member_id": "", "generation_id": -1}:
        p.ask(f"{change}", "Heartbeat", **member | change)
        p.ask(f"{change}", "SyncGroup", **protocol, **member | change)
        commit(f"{change}", **member | change)
    p.ask("another type", "JoinGroup", group_id="classic", **OFFER | {"protocol_type": "other"})
    p.ask("another protocol", "JoinGroup", group_id="classic", **OFFER | {"protocols": [{"name": "other"}]})
    p.ask("a stable group", "DescribeGroups", groups=["classic"], include_authorized_operations=True)
    p.ask("a classic group", "ConsumerGroupDescribe", group_ids=["classic"])
    p.ask("a group with members", "DeleteGroups", groups_names=["classic"])
    p.ask(
        "a group of another type", "OffsetDelete", group_id="classic", topics=[{"name": "classic", "partitions": [{}]}]
    )

    def ours(response: Message) -> Any:
        return response | {"groups": [group for group in response["groups"] if group["group_id"] == "classic"]}

    p.ask("no filter", "ListGroups", None, ours)
    for states, types in (["stable"], []), ([" Stable "], []), (["nothing"], []), ([], ["CLASSIC"]), ([], ["nothing"]):
        p.ask(f"states {states} and types {types}", "ListGroups", 5, ours, states_filter=states, types_filter=types)
    for group in "", "missing", "classic":
        p.ask(f"a stranger of {group!r}", "LeaveGroup", group_id=group, member_id="x", members=[{"member_id": "x"}])
    leavers = {
        "nobody": [],
        "no ids": [{}],
        "a fenced id": [{"member_id": "x", "group_instance_id": "i"}],
        "an instance twice": [{"group_instance_id": "i"}] * 2,
    }
    for case, members in leavers.items():
        p.ask(case, "LeaveGroup", 5, group_id="classic", members=members)
    for names in [], [""], ["missing"], ["missing", "missing"], ["classic"]:
        p.ask(f"groups {names}", "DescribeGroups", groups=names)
        p.ask(f"groups {names}", "ConsumerGroupDescribe", group_ids=names)
        p.ask(f"groups {names}", "DeleteGroups", groups_names=names)


def offsets(p: Probe) -> None:
    p.create("committed", 2)

    def commit(case: str, group: str = "offsets", topic: str = "committed", times: int = 1, **partition: Any) -> None:
        topics = [{"name": topic, "partitions": [{"committed_offset": 5, **partition}] * times}]
        p.ask(case, "OffsetCommit", group_id=group, topics=topics)

    def fetch(case: str, group: str = "offsets", topics: Any = None, **more: Any) -> None:
        groups = [{"group_id": group, "topics": topics, **more}]
        p.ask(case, "OffsetFetch", [1, 2, 9], group_id=group, topics=topics, groups=groups)

    for group in "", NOT_UTF8 + "s", "é" * 16_000:
        commit(f"group {group[:9]!a}", group)
        fetch(f"group {group[:9]!a}", group, [{"name": "committed", "partition_indexes": [0]}])
    for topic in "missing", "", NOT_UTF8:
        commit(f"topic {topic!a}", topic=topic)
    for index in -1, 2:
        commit(f"partition {index}", partition_index=index)
    commit("no partitions", times=0)
    commit("a partition twice", times=2)
    for character, count in ("m", 4096), ("m", 4097), ("é", 4096), ("😀", 2048), ("😀", 2049):
        commit(f"metadata of {count} times {character!a}", committed_metadata=character * count)
    commit("negative numbers", committed_offset=-5, committed_leader_epoch=-5, committed_metadata=None)
    commit("metadata that is not UTF-8", partition_index=1, committed_metadata=NOT_UTF8)
    fetch("all topics")
    fetch("all topics of an unknown group", "missing")
    fetch("no topics", topics=[])
    fetch("an unknown member", topics=[], member_id="x", member_epoch=5)
    for name, indexes in ("committed", [0, 0]), ("committed", [-1, 9]), ("committed", []), ("missing", [0]):
        fetch(f"{name} {indexes}", topics=[{"name": name, "partition_indexes": indexes}])
        topics = [{"name": name, "partitions": [{"partition_index": index} for index in indexes]}]
        p.ask(f"{name} {indexes}", "OffsetDelete", group_id="offsets", topics=topics)
    p.ask("no groups", "OffsetFetch", 8)
    p.ask("a group twice", "OffsetFetch", 8, groups=[{"group_id": "offsets", "topics": None}] * 2)
    for group in "", "missing":
        p.ask(f"group {group!r}", "OffsetDelete", group_id=group, topics=[{"name": "committed", "partitions": [{}]}])
    p.ask("a group of only offsets", "DescribeGroups", groups=["offsets"])


def consumer_members(p: Probe) -> None:
    p.create("consumed")
    join: Message = {"member_id": "m", "rebalance_timeout_ms": 60_000, "topic_partitions": []}
    join["subscribed_topic_names"] = ["consumed"]

    def beat(case: str, **fields: Any) -> None:
        # Epochs and assignments depend on when the assignor has run.
        p.ask(case, "ConsumerGroupHeartbeat", 1, lambda it: it["error_code"], **fields)

    changes: list[Message] = [{"group_id": ""}, {"group_id": " "}, {"member_id": ""}, {"member_id": " "}]
    changes += [{"instance_id": ""}, {"rack_id": ""}, {"rebalance_timeout_ms": -1}, {"rebalance_timeout_ms": -2}]
    changes += [{"topic_partitions": None}, {"topic_partitions": [{"topic_id": UNKNOWN_ID, "partitions": [0]}]}]
    changes += [{"subscribed_topic_names": names} for names in (None, [], [""], [NOT_UTF8], ["a", "a"])]
    changes += [{"server_assignor": name} for name in ("", "nothing", "range")]
    changes += [{"member_epoch": epoch} for epoch in (1, -1, -2, -3)]
    patterns = ["", "(", "a{1001}", r"\Qa.b\E", r"\pL+", "(?i)a", "(?=a)", r"(a)\1", "a{,2}", "[[:alpha:]]", "a**"]
    changes += [{"subscribed_topic_regex": pattern} for pattern in patterns]
    for number, change in enumerate(changes):
        beat(f"{change!a:.60}", **{"group_id": f"consumers-{number}", **join, **change})
    group = {"group_id": "consumers"}
    p.ask(
        "no member id",
        "ConsumerGroupHeartbeat",
        0,
        lambda it: it["error_code"],
        group_id="v0",
        **join | {"member_id": ""},
    )
    beat("a static member", **group, **join, instance_id="i")
    beat("its instance id again", **group, **join | {"member_id": "n"}, instance_id="i")
    known = {**group, "member_id": "m", "rebalance_timeout_ms": -1}
    beat("an epoch ahead", **known, member_epoch=99)
    beat("an unknown instance id", **known, member_epoch=1, instance_id="j")
    beat("a stranger leaves", **known | {"member_id": "n"}, member_epoch=-1)
    topics = [{"name": "consumed", "partitions": [{}]}]
    for member, epoch in ("m", 99), ("n", 1), ("", -1):
        fields = {"member_id": member, "generation_id_or_member_epoch": epoch}
        p.ask(f"member {member!r} at epoch {epoch}", "OffsetCommit", [8, 9], **group, **fields, topics=topics)
        asked = [{**group, "member_id": member, "member_epoch": epoch, "topics": []}]
        p.ask(f"member {member!r} at epoch {epoch}", "OffsetFetch", 9, groups=asked)
    p.ask("no member", "OffsetFetch", [1, 8, 9], **group, topics=[], groups=[{**group, "topics": []}])
    p.ask("a subscribed topic", "OffsetDelete", **group, topics=topics)
    p.ask("a member of the other protocol", "Heartbeat", **group, member_id="m", generation_id=1)
    p.ask("another type of protocol", "JoinGroup", **group, **OFFER)


SCENARIOS = [find_coordinator, joining, classic_members, offsets, consumer_members]
