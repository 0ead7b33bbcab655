"""The procedures of the manual work when they are followed to the letter."""

import json
import shutil
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from cluster import Cluster, eventually
from commands import ask, ask_lines, column, run
from manual import Workstation, blocks

SET_UP = ("2. Make the certificates", "3. Write the settings", "4. Start the nodes")


@contextmanager
def workstation(home: Path) -> Iterator[Workstation]:
    shell = Workstation(home)
    try:
        yield shell
    finally:
        shell.kill_nodes()
    for node, machine in shell.machines.items():
        shutil.rmtree(machine / "var", ignore_errors=True)
        assert "panicked" not in shell.log(node), shell.log(node)[-3000:]


@pytest.fixture
def shell(tmp_path: Path) -> Iterator[Workstation]:
    with workstation(tmp_path) as shell:
        yield shell


@pytest.fixture(scope="module")
def site(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Workstation]:
    """The production cluster, with its application."""
    with workstation(tmp_path_factory.mktemp("site")) as shell:
        shell.follow("production.md", *SET_UP, "5. Check the cluster")
        assert shell.follow("production.md", "6. Add an application").endswith("\nfirst order\n")
        yield shell


def admin(site: Workstation, command: str) -> Any:
    return json.loads(site.run(f"bobbin {command} --json --command-config admin.properties"))


def replicas(site: Workstation) -> dict[int, int]:
    return dict(column(admin(site, "cluster status")["brokers"], "node", "replicas"))


def assert_serves(site: Workstation, record: str) -> None:
    site.run(f"echo {record} | kcat -F shop.conf -P -t orders")
    assert {"first order", record} <= set(site.run("kcat -F shop.conf -C -e -t orders").splitlines())
    assert eventually(lambda: admin(site, "cluster health"))["healthy"]


def wait_for_new_certificates(site: Workstation) -> None:
    for node in (1, 2, 3):
        issued = (site.cwd / f"node{node}/node.pem").read_text()
        address = (f"127.0.0.{node}", site.ports[9092])
        eventually(lambda issued=issued, address=address: ssl.get_server_certificate(address) in issued)


def test_the_production_cluster_is_replicated_and_closed_to_others(site: Workstation) -> None:
    site.follow("operations.md", "Check the cluster")
    assert "259200000" in site.follow("operations.md", "Change a setting")
    assert [len(it["isr"]) for it in admin(site, "topic describe orders")] == [3] * 6
    site.run("bobbin topic create payroll --command-config admin.properties")
    refused = site.run("! echo x | kcat -F shop.conf -P -t payroll 2>&1")
    assert "authorization failed" in refused
    password = (site.cwd / "admin.password").read_text().strip()
    assert password not in (site.machines[1] / "etc/bobbin/server.properties").read_text()


def test_a_broker_is_added_and_retired(site: Workstation) -> None:
    site.follow("operations.md", "Add a broker")
    held = replicas(site)
    assert held.keys() == {1, 2, 3, 4} and max(held.values()) - min(held.values()) <= 1
    assert_serves(site, "on-four")
    site.follow("operations.md", "Retire a broker")
    assert replicas(site).keys() == {1, 2, 3}
    assert "node4" not in json.dumps(admin(site, "acl list"))
    assert_serves(site, "on-three")


def test_certificates_and_their_authority_are_replaced_without_a_restart(site: Workstation) -> None:
    def processes() -> list[str]:
        return [(site.machines[node] / "pid").read_text() for node in (1, 2, 3)]

    before, old_authority = processes(), (site.cwd / "ca.pem").read_text()
    assert "notAfter=" in site.follow("operations.md", "Renew the certificates")
    wait_for_new_certificates(site)
    for stage, block in enumerate(blocks("operations.md", "Replace the certificate authority")):
        site.run(block)
        wait_for_new_certificates(site)
        assert_serves(site, f"stage-{stage}")
    assert processes() == before
    assert old_authority not in (site.machines[1] / "etc/bobbin/ca.pem").read_text()


def test_the_nodes_restart_and_their_password_is_rotated(site: Workstation) -> None:
    site.follow("operations.md", "Restart the nodes", "Rotate the nodes' password")
    assert set(column(admin(site, "user list"), "user")) == {"admin", "broker-b", "shop"}
    # Links log in only when they open, so it takes another restart to show that none needs the old user.
    site.run("sh restart.sh 1")
    assert_serves(site, "rotated")


def test_the_quick_start_passes_records_through(shell: Workstation, single: Cluster) -> None:
    def follow(heading: str) -> str:
        script = "".join(blocks("quickstart.md", heading)).replace("localhost:9092", single.bootstrap)
        return shell.run(f'bobbin() {{ command bobbin "$@" -b {single.bootstrap}; }}\n{script}')

    assert {"hello", "world"} <= set(follow("Write and read records").splitlines())
    assert {"hello", "world"} <= set(follow("Use a Kafka client").splitlines())


def test_a_topic_is_copied_from_another_cluster(
    shell: Workstation, single: Cluster, new_cluster: Callable[..., Cluster]
) -> None:
    def records(cluster: Cluster) -> list[Any]:
        found = ask_lines(cluster, "consume", "orders", "--from-beginning", "--until-end")
        return sorted(found, key=lambda record: (record["partition"], record["offset"]))

    old = new_cluster().start()
    run(old, "topic", "create", "orders", "--partitions", 6)
    run(old, "produce", "orders", "-K", ":", "-H", "from=old", stdin=b"".join(b"%d:\xff\n" % n for n in range(50)))
    script = "".join(blocks("migrating.md", "Copy a topic"))
    shell.run(
        script.replace("kafka.example.com:9092", old.bootstrap).replace("bobbin.example.com:9092", single.bootstrap)
    )
    assert len(records(old)) == 50 and records(single) == records(old)
    assert column(ask(single, "group", "describe", "billing")[0]["offsets"], "lag") == [0] * 6
