"""Feature levels: what is shown, what a level holds back, and who may raise it."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from clients import call, create_topic, numbered, read_log, send
from cluster import BOBBIN, eventually, free_ports
from commands import FAILURE, ask, column, run
from launching import refusal
from wire import Connection

LEVEL, CAP = "bobbin.version", "bobbin.version.max"
INVALID_REQUEST, INVALID_UPDATE_VERSION = 42, 95
UPGRADE, SAFE_DOWNGRADE, UNSAFE_DOWNGRADE = 1, 2, 3
pytestmark = pytest.mark.beyond


def shown(port, version=4):
    with Connection(port) as c:
        reply = c.call("ApiVersions", version, client_software_name="t", client_software_version="1")
    supported = {f.name: (f.min_version, f.max_version) for f in reply.supported_features}
    return supported, {f.name: f.max_version_level for f in reply.finalized_features}, reply.finalized_features_epoch


def update(cluster, *updates, version=2, kind=UPGRADE, **options):
    how = {"upgrade_type": kind} if version else {"allow_downgrade": kind != UPGRADE}
    updates = [{"feature": name, "max_version_level": level, **how} for name, level in updates]
    return call(cluster, "UpdateFeatures", version, timeout_ms=10000, feature_updates=updates, **options)


def stored_versions(node):
    """Of the identity, the snapshot and the checkpoints."""
    level = (node.data / "meta.properties").read_text().split(f"{LEVEL}=")[1].split()[0]
    files = [*node.data.glob("__cluster_metadata-0/snapshot"), *node.data.glob("journal/*.checkpoint")]
    return int(level), {path.read_bytes()[9] for path in files}


def uncap(node):
    node.stop()
    del node.properties[CAP]
    node.start()


def refusal_at_level_3(node):
    """Starts it as a release that has only level 3."""
    node.properties[CAP] = 3
    return refusal(node)


def test_a_new_cluster_shows_the_newest_level_beside_kafkas_features(single):
    kafkas = {"group.version": 1, "kraft.version": 1, "metadata.version": 25, "transaction.version": 2}
    for port in (single[1].port, single[1].controller_port):
        supported, finalized, epoch = shown(port)
        assert finalized == {LEVEL: 4, **kafkas} and epoch >= 0
        assert (supported[LEVEL], supported["kraft.version"], supported.keys()) == ((3, 4), (0, 1), finalized.keys())
    assert all(least > 0 for least, _ in shown(single[1].port, 3)[0].values())
    assert stored_versions(single[1]) == (4, {4, 5})


@pytest.mark.parametrize("version", [0, 1, 2])
def test_an_update_succeeds_or_fails_as_a_whole(single, version):
    same = [(LEVEL, 4), ("metadata.version", 25), ("kraft.version", 1)]
    reply = update(single, *same, version=version)
    assert reply.error_code == 0
    assert [(r.feature, r.error_code) for r in reply.results] == [(name, 0) for name, _ in same if version < 2]
    for wrong in [(LEVEL, 5), (LEVEL, -1), ("metadata.version", 26), ("transaction.version", 1), ("other", 1)]:
        reply = update(single, ("group.version", 1), wrong, version=version)
        assert (reply.error_code, list(reply.results)) == (INVALID_UPDATE_VERSION, [])
        assert f"version {wrong[1]} for feature {wrong[0]}" in reply.error_message
    for kind in (UPGRADE, SAFE_DOWNGRADE, UNSAFE_DOWNGRADE):
        for level in (1, 2, 3):
            assert "cannot be taken back" in update(single, (LEVEL, level), version=version, kind=kind).error_message
    assert update(single, (LEVEL, 4), (LEVEL, 4), version=version).error_code == INVALID_REQUEST
    assert update(single, (LEVEL, 4), version=version, kind=9).error_code == (INVALID_UPDATE_VERSION if version else 0)


def test_level_3_keeps_the_old_formats_and_refuses_what_needs_the_new(new_cluster):
    cluster = new_cluster(settings={CAP: 3}).start()
    node = cluster[1]
    uncap(node)
    topic = create_topic(cluster)
    send(cluster, topic, numbered(5))
    gated = ("config", "set", "--broker", 1, "cordoned.log.dirs=*")
    assert "bobbin feature upgrade" in run(cluster, *gated, code=FAILURE).err
    assert ask(cluster, "feature", "upgrade", "--dry-run") == {"feature": LEVEL, "level": 4, "finalized": False}
    assert "newer version" in update(cluster, (LEVEL, 4), kind=SAFE_DOWNGRADE).error_message
    node.stop()
    assert stored_versions(node) == (3, {3, 4})

    node.start()
    _, finalized, epoch = shown(node.port)
    assert finalized[LEVEL] == 3
    assert ask(cluster, "feature", "upgrade", "--to", 4)["finalized"]
    assert shown(node.port)[1][LEVEL] == 4 and shown(node.port)[2] > epoch
    run(cluster, *gated)
    send(cluster, topic, numbered(5, 5))
    node.kill()
    node.start()
    node.stop()
    assert stored_versions(node) == (4, {4, 5})
    node.start()
    assert [record.value for record in read_log(cluster, topic)] == numbered(10)


def test_a_node_cannot_be_held_below_level_3(new_cluster):
    node = new_cluster(settings={CAP: 2})[1]
    assert "this release writes no level below 3" in refusal(node)
    assert "from 3 to 4" in node.output()


def test_every_node_has_a_say_and_one_that_lacks_the_level_is_refused(new_cluster):
    cluster = new_cluster(4, voters=3, per_node={3: {CAP: 3}, 4: {CAP: 3}}).start()
    rows = [row for row in ask(cluster, "feature", "describe") if row["feature"] == LEVEL]
    assert column(rows, "broker", "max", "finalized") == [(1, 4, 3), (2, 4, 3), (3, 3, 3), (4, 3, 3)]

    def refused_for(reason):
        eventually(lambda: reason in run(cluster, "feature", "upgrade", code=FAILURE).err)

    refused_for(f"supports only up to {LEVEL} 3")
    cluster[3].stop()
    refused_for("Controller 3 is down")
    del cluster[3].properties[CAP]
    cluster[3].start()
    refused_for(f"Broker 4 supports only up to {LEVEL} 3")
    cluster[4].stop()
    refused_for("Broker 4 is down")
    del cluster[4].properties[CAP]
    cluster[4].start()
    run(cluster, "feature", "upgrade", "--to", 4)
    eventually(lambda: [stored_versions(node)[0] for node in cluster.live()] == [4] * 4)

    for node in (cluster[4], cluster[3]):
        node.stop()
        assert f"{LEVEL} 4 is finalized, but this node supports only up to {LEVEL} 3" in refusal_at_level_3(node)
        shutil.rmtree(node.data)
        assert f"a newer {LEVEL} is finalized" in refusal_at_level_3(node)
        assert not (node.data / "meta.properties").exists()


@pytest.mark.skipif(os.environ.get("BOBBIN_SHARDS") == "1", reason="the script sets its own shard count")
def test_a_cluster_under_load_rolls_forward_and_back(tmp_path):
    port = free_ports(range(6))
    script = Path(__file__).parents[2] / "scripts" / "upgrade-test"
    command = [script, BOBBIN, BOBBIN, "--old-override", f"{CAP}=3", "--dir", tmp_path, "--port", str(port)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "the old build is refused" in done.stdout, done.stdout + done.stderr
    for data in tmp_path.glob("*/node?"):
        shutil.rmtree(data)
