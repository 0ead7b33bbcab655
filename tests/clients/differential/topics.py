"""Creating, describing, changing and deleting topics."""

from typing import Any

from differential.messages import Message
from differential.probe import MAX_INT, NOT_UTF8, UNKNOWN_ID, Probe

BAD_NAMES = ["", ".", "..", "a b", "é", NOT_UTF8, "x" * 250, "__cluster_metadata"]


def _topics(response: Message) -> Any:
    return response["topics"]


def metadata(p: Probe) -> None:
    known = p.create("meta", 2)

    def ask(case: str, *topics: Message, versions: Any = None, **more: Any) -> None:
        p.ask(
            case, "Metadata", versions, _topics, **{"topics": list(topics), "allow_auto_topic_creation": False, **more}
        )

    p.ask("no topics", "Metadata", [1, 13], topics=[])
    ask("a topic", {"name": "meta"}, include_topic_authorized_operations=True)
    ask("a topic twice", {"name": "meta"}, {"name": "meta"})
    ask("an unknown topic", {"name": "missing"}, versions=[4, 13], include_topic_authorized_operations=True)
    for name in BAD_NAMES[:-1]:
        ask(f"name {name[:9]!a}", {"name": name})
    ask("a null name", {"name": None}, versions=[9, 10, 13])
    ask("an id", {"name": None, "topic_id": known}, versions=[10, 12])
    ask("an unknown id", {"name": None, "topic_id": UNKNOWN_ID}, versions=13)
    ask("an id with another name", {"name": "missing", "topic_id": known}, versions=[11, 13])
    ask("an id and a name", {"name": None, "topic_id": UNKNOWN_ID}, {"name": "meta"}, versions=13)
    ask("a topic to create", {"name": "automatic"}, versions=13, allow_auto_topic_creation=True)
    p.ask("the cluster's operations", "Metadata", 8, topics=[], include_cluster_authorized_operations=True)
    for p.client_id in None, "", NOT_UTF8:
        ask(f"client id {p.client_id!a}", {"name": "meta"}, versions=13)


def describe_partitions(p: Probe) -> None:
    p.create("page-a", 2)
    p.create("page-b")

    def ask(case: str, *names: str, **more: Any) -> None:
        p.ask(case, "DescribeTopicPartitions", topics=[{"name": name} for name in names], **more)

    ask("a topic twice", "page-b", "page-b")
    for name in "missing", "", NOT_UTF8:
        ask(f"topic {name!a}", name)
    for limit in 1, 2, 0, -1:
        ask(f"a limit of {limit}", "page-b", "page-a", response_partition_limit=limit)
    for name, index in ("page-a", 1), ("page-a", 9), ("page-a", -1), ("page-b", 0), ("other", 0):
        ask(f"a cursor at {name} {index}", "page-a", "page-b", cursor={"topic_name": name, "partition_index": index})


def create_topics(p: Probe) -> None:
    p.create("taken.name")

    def outline(response: Message) -> Any:
        # Kafka makes up an id even when it only validates.
        return [topic | {"configs": None, "topic_id": None} for topic in response["topics"]]

    def ask(case: str, name: str = "new", times: int = 1, **topic: Any) -> None:
        topics = [{"name": name, "num_partitions": -1, "replication_factor": -1, **topic}] * times
        p.ask(case, "CreateTopics", None, outline, topics=topics, timeout_ms=30_000, validate_only=True)

    ask("the defaults")
    ask("no topics", times=0)
    ask("a topic twice", times=2)
    for name in *BAD_NAMES, "y" * 249, "taken.name", "taken_name":
        ask(f"name {name[:9]!a}", name)
    for count in 0, -2, MAX_INT:
        ask(f"{count} partitions", num_partitions=count)
    for count in 0, -2, 2:
        ask(f"{count} replicas", replication_factor=count)
    ask("a name that is taken, and no partitions", "taken.name", num_partitions=0)
    ask("neither partitions nor replicas", num_partitions=0, replication_factor=0)
    layout: Any
    for layout in [(0, [1])], [(1, [1])], [(0, [1]), (0, [1])], [(0, [])], [(0, [1, 1])], [(0, [9])], [(-1, [1])]:
        ask(f"assigned {layout}", assignments=[{"partition_index": i, "broker_ids": ids} for i, ids in layout])
    assigned = [{"partition_index": 0, "broker_ids": [1]}]
    ask("assigned and counted", assignments=assigned, num_partitions=1)
    ask("assigned and counted, with a name that is taken", "taken.name", assignments=assigned, num_partitions=1)
    for key, value in ("nothing", "1"), ("retention.ms", None), ("retention.ms", "x"), ("", ""):
        ask(f"{key} = {value}", configs=[{"name": key, "value": value}])
    ask("a setting twice", configs=[{"name": "retention.ms", "value": value} for value in ("x", "1")])


def create_partitions(p: Probe) -> None:
    p.create("growing", 2)

    def ask(case: str, name: str = "growing", count: int = 3, replicas: Any = None, times: int = 1) -> None:
        assignments = replicas and [{"broker_ids": ids} for ids in replicas]
        topics = [{"name": name, "count": count, "assignments": assignments}] * times
        p.ask(case, "CreatePartitions", topics=topics, timeout_ms=30_000, validate_only=True)

    for count in 3, 2, 1, 0, -1:
        ask(f"a count of {count}", count=count)
    for name in "missing", "", NOT_UTF8, "__consumer_offsets":
        ask(f"topic {name!a}", name, 99)
    replicas: Any
    for replicas in [], [[1]], [[]], [[9]], [[1, 1]], [[1], [1]]:
        ask(f"assigned {replicas}", replicas=replicas)
    ask("no topics", times=0)
    ask("a topic twice", times=2)


def delete_topics(p: Probe) -> None:
    known = p.create("doomed")
    for names in [], ["missing"], [""], [NOT_UTF8], ["doomed", "doomed"]:
        topics = [{"name": name} for name in names]
        p.ask(f"names {names!a}", "DeleteTopics", topic_names=names, topics=topics, timeout_ms=30_000)
    by_id = {"name": None, "topic_id": known}
    cases: dict[str, list[Any]] = {
        "neither name nor id": [{"name": None}],
        "both name and id": [{"name": "doomed", "topic_id": known}],
        "an unknown id": [{"name": None, "topic_id": UNKNOWN_ID}],
        "an id twice": [by_id, by_id],
        "once by name and once by id": [{"name": "doomed"}, by_id],
        "an id": [by_id],
    }
    for case, topics in cases.items():
        p.ask(case, "DeleteTopics", 6, topics=topics, timeout_ms=30_000)


def replicas(p: Probe) -> None:
    p.create("placed")
    places = [("placed", [0]), ("placed", [0, 0]), ("placed", [-1, 1]), ("placed", []), (NOT_UTF8, [0])]
    directory = p.call("DescribeLogDirs", 4, topics=[])["results"][0]["log_dir"]
    for name, indexes in places:
        case, topics = f"{name!a} {indexes}", [{"topic": name, "partitions": indexes}]
        p.ask(case, "ElectLeaders", topic_partitions=topics)
        p.ask(case, "DescribeLogDirs", topics=topics)
        p.ask(case, "ListPartitionReassignments", topics=[{"name": name, "partition_indexes": indexes}])
        p.ask(case, "DescribeProducers", topics=[{"name": name, "partition_indexes": indexes}])
        p.ask(
            case, "AlterReplicaLogDirs", dirs=[{"path": directory, "topics": [{"name": name, "partitions": indexes}]}]
        )
    for path in "/nowhere", "", "relative":
        dirs = [{"path": path, "topics": [{"name": "placed", "partitions": [0]}]}]
        p.ask(f"directory {path!r}", "AlterReplicaLogDirs", dirs=dirs)
    p.ask("no topics", "DescribeLogDirs", topics=[])
    p.ask("no topics", "ElectLeaders", topic_partitions=[])
    p.ask("all topics", "ElectLeaders", 2, lambda it: it["error_code"], topic_partitions=None)
    for kind in 1, 2, -1:
        topics = [{"topic": "placed", "partitions": [0]}]
        p.ask(f"election type {kind}", "ElectLeaders", 2, election_type=kind, topic_partitions=topics)
    moves = [("placed", 0, to) for to in (None, [], [1], [1, 1], [9], [-1])] + [
        ("placed", 1, [1]),
        ("missing", 0, None),
    ]
    for name, index, to in moves:
        topics = [{"name": name, "partitions": [{"partition_index": index, "replicas": to}]}]
        p.ask(f"{name} {index} to {to}", "AlterPartitionReassignments", topics=topics)
    p.ask("no topics", "AlterPartitionReassignments")


SCENARIOS = [metadata, describe_partitions, create_topics, create_partitions, delete_topics, replicas]
