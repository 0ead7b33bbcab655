"""SCRAM's first answer does not tell whether a user exists."""

import base64
from collections.abc import Callable

import pytest

from cluster import Cluster, Node, eventually
from commands import run
from test_authentication import add_listeners, authenticate, handshake
from wire import Connection

pytestmark = pytest.mark.beyond

SETTINGS = {"sasl.enabled.mechanisms": "SCRAM-SHA-256"}


def guarded(cluster: Cluster) -> Cluster:
    for node in cluster.nodes.values():
        add_listeners(node, {"GUARDED": "SASL_PLAINTEXT"})
    return cluster.start()


def challenge(node: Node, user: str) -> tuple[bytes, int]:
    """The salt and the iterations."""
    with Connection(node.ports["GUARDED"]) as c:
        assert handshake(c, "SCRAM-SHA-256") == 0
        _, salt, iterations = authenticate(c, f"n,,n={user},r=abc").reply.split(b",")
    return base64.b64decode(salt[2:]), int(iterations[2:])


@pytest.mark.parametrize("level", [3, 4])
def test_an_unknown_users_salt_is_as_steady_as_a_real_one(new_cluster: Callable[..., Cluster], level: int) -> None:
    settings = SETTINGS | {"bobbin.version.max": level}
    cluster = guarded(new_cluster(2, voters=1, settings=settings))
    first = challenge(cluster[1], "nobody")
    assert challenge(cluster[2], "nobody") == first != challenge(cluster[1], "no-one")
    for node in cluster[2], cluster[1]:
        node.stop()
    cluster.start()
    assert [challenge(cluster[node], "nobody") for node in (1, 2)] == [first, first]
    twin = guarded(new_cluster(settings=settings))
    assert challenge(twin[1], "nobody") != first, "the cluster's id is public"


def test_an_unknown_user_looks_like_the_real_ones(new_cluster: Callable[..., Cluster]) -> None:
    cluster = guarded(new_cluster(settings=SETTINGS))

    def add(user: str) -> None:
        options = ["--mechanism", "SCRAM-SHA-256", "--iterations", 5000]
        run(cluster, "user", "set", user, *options, stdin=b"secret")

    add("ann")
    eventually(lambda: challenge(cluster[1], "ann")[1] == 5000)
    salt, iterations = challenge(cluster[1], "nobody")
    assert (len(salt), iterations) == (len(challenge(cluster[1], "ann")[0]), 5000)
    add("bob")
    assert challenge(cluster[1], "nobody") == (salt, iterations)
