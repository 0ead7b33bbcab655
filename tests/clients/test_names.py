"""Host names that are slow to look up, or have several addresses. A preloaded library stands in for the resolver."""

import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from clients import create_topic, wait_isr
from cluster import Cluster, eventually
from launching import preload
from wire import Connection, batch

pytestmark = pytest.mark.beyond

RESOLVER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int getaddrinfo(const char *name, const char *port, const struct addrinfo *hints, struct addrinfo **found) {
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    if (!name || !strstr(name, ".test")) return real(name, port, hints, found);
    char path[4096], address[64];
    snprintf(path, sizeof path, "%s/%s", getenv("ZONE"), name);
    FILE *file = fopen(path, "r");
    if (!file) {
        snprintf(path, sizeof path, "%s/%s.asked-by-%d", getenv("ZONE"), name, getpid());
        file = fopen(path, "a");
        fputc('x', file);
        fclose(file);
        sleep(600);
        return EAI_AGAIN;
    }
    while (fscanf(file, "%63s", address) == 1)
        for (real(address, port, hints, found); *found;) found = &(*found)->ai_next;
    fclose(file);
    return 0;
}
"""


@pytest.fixture
def zone(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """A folder in which each file NAME.test lists that name's addresses. Look-ups of other such names hang."""
    preload(RESOLVER, tmp_path, monkeypatch)
    monkeypatch.setenv("ZONE", str(tmp_path))
    return tmp_path


@contextmanager
def useless_addresses(port: int) -> Iterator[str]:
    """Gives one that refuses, one that drops what is sent to it, and one that accepts and never answers."""
    with ExitStack() as stack:
        stack.enter_context(socket.create_server(("127.0.0.3", port), backlog=0))
        stack.enter_context(socket.create_connection(("127.0.0.3", port)))
        stack.enter_context(socket.create_server(("127.0.0.4", port)))
        yield "127.0.0.2 127.0.0.3 127.0.0.4"


def test_a_dead_brokers_slow_name_does_not_stop_writes_to_a_live_one(
    new_cluster: Callable[..., Cluster], zone: Path
) -> None:
    cluster = new_cluster(3, voters=1, settings={"broker.session.timeout.ms": 9000, "shard.count": 1})
    for node, name in (2, "two.test"), (3, "three.test"):
        (zone / name).write_text("127.0.0.1")
        cluster[node].properties["advertised.listeners"] = f"PLAINTEXT://{name}:{cluster[node].port}"
    topic = create_topic(cluster.start(), assignment=[[1]])
    (zone / "two.test").unlink()
    cluster[2].kill()
    asked = zone / f"two.test.asked-by-{cluster[1].process.pid}"
    eventually(asked.exists)
    time.sleep(4)  # The controller gives up on its probe, and makes another, several times.
    with Connection(cluster[1].port, timeout=60) as c:
        assert c.produce(topic, batch([bytes(100_000)])).error_code == 0
    led_elsewhere = create_topic(cluster, assignment=[[3, 1]], config={"min.insync.replicas": 2})
    with Connection(cluster[3].port, timeout=60) as c:
        assert c.produce(led_elsewhere, batch([b"copied"])).error_code == 0
    assert asked.read_text() == "x"


def test_nodes_try_every_address_of_a_name(new_cluster: Callable[..., Cluster], zone: Path) -> None:
    cluster = new_cluster(2, voters=1)
    first = cluster[1]
    first.properties["advertised.listeners"] = f"PLAINTEXT://broker.test:{first.port}"
    cluster[2].properties["controller.quorum.voters"] = f"1@controller.test:{first.controller_port}"
    with useless_addresses(first.port) as useless, useless_addresses(first.controller_port):
        for name in "broker.test", "controller.test":
            (zone / name).write_text(f"{useless} 127.0.0.1")
        topic = create_topic(cluster.start(), assignment=[[1, 2]], config={"min.insync.replicas": 2})
        with Connection(first.port) as c:
            eventually(lambda: c.produce(topic, batch([b"copied"])).error_code == 0, 60)
        wait_isr(cluster, topic, [1, 2])
