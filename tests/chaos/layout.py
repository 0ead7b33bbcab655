"""The hosts, topics and clients of every run."""

from dataclasses import dataclass
from typing import Literal

NODES = (1, 2, 3, 4, 5)
VOTERS = (1, 2, 3)
BROKER_PORT, CONTROLLER_PORT, ADMIN_PORT = 9092, 9093, 9644
REPLICAS = 3
MEMORY_BUDGET = 128 << 20

NODE_HOSTS = {node: f"node{node}" for node in NODES}
CLIENT_HOSTS = ("clients1", "clients2")
# A range that is reserved for documentation. The namespaces have no way out either.
SUBNET = "192.0.2"
ADDRESSES = {host: f"{SUBNET}.{n}" for n, host in enumerate([*NODE_HOSTS.values(), *CLIENT_HOSTS], 1)}
NAMES = {host: f"{host}.chaos.test" for host in NODE_HOSTS.values()}
BOOTSTRAP = ",".join(f"{ADDRESSES[host]}:{BROKER_PORT}" for host in NODE_HOSTS.values())

PLAIN, LEDGER, COPIES = TOPICS = ("plain", "ledger", "copies")
PARTITION_COUNT = 3

Role = Literal["producer", "transactor", "reader", "copier", "auditor"]
PROTOCOLS = ("classic", "consumer")
READING_GROUPS = {f"read-{protocol}": (PLAIN, LEDGER) for protocol in PROTOCOLS}
COPYING_GROUPS = {f"copy-{protocol}": (LEDGER,) for protocol in PROTOCOLS}
GROUPS: dict[str, tuple[str, ...]] = {**READING_GROUPS, **COPYING_GROUPS}


@dataclass(frozen=True)
class Client:
    name: str
    role: Role
    host: str
    group: str = ""
    protocol: str = ""


def _clients() -> list[Client]:
    """Two of each kind, on different hosts, so that a split of the network can part them."""
    clients = [Client("auditor", "auditor", CLIENT_HOSTS[0])]
    for n, host in enumerate(CLIENT_HOSTS, 1):
        clients += [Client(f"producer{n}", "producer", host), Client(f"transactor{n}", "transactor", host)]
        for protocol in PROTOCOLS:
            clients.append(Client(f"reader-{protocol}{n}", "reader", host, f"read-{protocol}", protocol))
            clients.append(Client(f"copier-{protocol}{n}", "copier", host, f"copy-{protocol}", protocol))
    return clients


CLIENTS = {client.name: client for client in _clients()}
WRITERS = [name for name, client in CLIENTS.items() if client.role in ("producer", "transactor")]


def partitions(*topics: str) -> list[str]:
    return [f"{topic}-{index}" for topic in topics for index in range(PARTITION_COUNT)]


def split(partition: str) -> tuple[str, int]:
    topic, _, index = partition.rpartition("-")
    return topic, int(index)
