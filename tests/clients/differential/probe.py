"""Sends cases to one broker, and keeps of each answer what a client would act on."""

import re
import uuid
from collections.abc import Callable, Iterable
from typing import Any

from cluster import eventually
from differential.messages import Message, decode, encode, key_of
from wire import Connection, batch, batches

NOT_UTF8 = "caf\udce9\udcff"
MAX_INT, MAX_LONG = 2**31 - 1, 2**63 - 1
UNKNOWN_ID = uuid.UUID(int=0xABCDEF)

# Wording, addresses and sizes, in which any two brokers differ.
_IGNORED = {
    *("throttle_time_ms", "error_message", "batch_index_error_message", "documentation"),
    *("port", "log_dir", "total_bytes", "usable_bytes", "partition_size"),
}
_IGNORED_WITH_ERROR = {"topic_id", "aborted_transactions", "topic_authorized_operations", "log_start_offset"}
_PARTITIONS = ("partitions", "partition_responses")
_RANDOM = {"producer_id", "session_id"}
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|^[\w-]{22}$")


def brief(value: Any, name: str = "") -> str:
    """A response as one line. Clients look entries up by key, so their order, repeats and empty topics are left out."""
    if isinstance(value, dict):
        ignored = _IGNORED | _IGNORED_WITH_ERROR if value.get("error_code") else _IGNORED
        shown = (f"{key}={brief(it, key)}" for key, it in value.items() if key not in ignored and it is not None)
        return "{" + " ".join(shown) + "}"
    if isinstance(value, list):
        items = [it for it in value if not (isinstance(it, dict) and len(it) == 2 and [] in map(it.get, _PARTITIONS))]
        return "[" + " ".join(sorted(set(map(brief, items)))) + "]"
    if name == "records":
        return "batches" + brief([it.base_offset for it in batches(value)])
    if isinstance(value, uuid.UUID) and value != UNKNOWN_ID or name in _RANDOM and value > -(name == "producer_id"):
        return "<id>"
    if isinstance(value, int) and 10**12 < value < 10**13:
        return "<now>"
    if isinstance(value, str):
        value = _UUID.sub("<id>", value) if name.endswith(("member_id", "leader")) else value
        return ascii(value) if len(value) < 60 else f"{value[:4]!a}...{len(value)}"
    return repr(value)


class Probe:
    def __init__(self, port: int, served: dict[int, range]) -> None:
        """`served` has the versions of each API key that bobbin serves."""
        self.port, self.served = port, served
        self.answers: dict[str, str] = {}
        self.connection = Connection(port)
        self.client_id: str | None = "probe"

    def close(self) -> None:
        self.connection.socket.close()

    def call(self, api: str, version: int, /, **fields: Any) -> Message:
        """For what prepares a case. Gives nothing if the broker closes the connection."""
        request = encode(api, version, self.client_id, fields)
        try:
            self.connection.socket.sendall(request)
            return decode(api, version, self.connection.read_frame())
        except ConnectionError:
            self.close()
            self.connection = Connection(self.port)
            return {}

    def ask(
        self,
        case: str,
        api: str,
        versions: int | Iterable[int] | None = None,
        keep: Callable[[Message], Any] = lambda response: response,
        /,
        **fields: Any,
    ) -> Message:
        """Notes the answers, by default in the oldest and the newest version, and gives the last."""
        if versions is None:
            versions = sorted({self.served[key_of(api)][0], self.served[key_of(api)][-1]})
        for version in [versions] if isinstance(versions, int) else versions:
            name, response = f"{api} {version}: {case}", self.call(api, version, **fields)
            assert name not in self.answers, name
            self.answers[name] = brief(keep(response)) if response else "closed"
        return response

    def create(self, name: str, partitions: int = 1, batches: int = 0, **config: Any) -> uuid.UUID:
        """Each batch goes to partition 0, with two records. Their timestamps count up from 1000 in steps of 1000."""
        configs = [{"name": k.replace("_", "."), "value": str(v)} for k, v in {"retention_ms": -1, **config}.items()]
        topic = {"name": name, "num_partitions": partitions, "replication_factor": 1, "configs": configs}
        created = self.call("CreateTopics", 7, topics=[topic], timeout_ms=30_000)["topics"][0]
        assert created["error_code"] == 0, created

        def is_served() -> bool:
            asked = [{"name": name, "partitions": [{"partition_index": i, "timestamp": -1} for i in range(partitions)]}]
            found = self.call("ListOffsets", 1, replica_id=-1, topics=asked)["topics"][0]["partitions"]
            return not any(partition["error_code"] for partition in found)

        eventually(is_served)
        for first in range(1000, 2000 * batches, 2000):
            data = [{"index": 0, "records": batch([b"v"] * 2, [b"k"] * 2, [first, first + 1000])}]
            self.call("Produce", 9, acks=-1, timeout_ms=30_000, topic_data=[{"name": name, "partition_data": data}])
        topic_id: uuid.UUID = created["topic_id"]
        return topic_id

    def settle(self) -> None:
        """Kafka answers a change of metadata before its broker shows it, but shows changes in order."""
        self.create(f"marker-{uuid.uuid4().hex}")

    def until_settled(self, api: str, version: int, /, **fields: Any) -> Message:
        """Repeats a request while a coordinator is missing, loading or busy."""
        passing = re.compile(r"error_code=(14|15|16|51)\b")
        response: Message = eventually(
            lambda: not passing.search(brief(it := self.call(api, version, **fields))) and it
        )
        return response

    def await_coordinators(self) -> None:
        keys = [str(i) for i in range(10)]
        for key_type in 0, 1:
            self.until_settled("FindCoordinator", 4, key_type=key_type, coordinator_keys=keys)
        self.until_settled("DescribeGroups", 5, groups=keys)
        self.until_settled("DescribeTransactions", 0, transactional_ids=keys)
