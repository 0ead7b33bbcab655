"""Metrics, health checks and logs, and the alert rules and the dashboard that are built on them."""

import json
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from clients import BROKER, alter_config, coordinator, create_topic, describe_config, numbered, read, send
from cluster import eventually
from observing import get, metrics
from wire import Connection, batch

pytestmark = pytest.mark.beyond

ROOT = Path(__file__).parent.parent.parent
ALERTS = ROOT / "tuning/monitoring" / "alerts.yml"
LOGGERS, INVALID_CONFIG = 8, 40


def promtool(*args, stdin=None):
    program = shutil.which("promtool") or Path(sys.executable).parent / "promtool"
    done = subprocess.run([program, *args], input=stdin, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def commit(cluster, group, topic, offsets):
    partitions = [{"partition_index": i, "committed_offset": offset} for i, offset in enumerate(offsets)]
    fields = {"group_id": group, "generation_id_or_member_epoch": -1, "member_id": ""}
    node = coordinator(cluster, group)
    with Connection(node.port) as c:
        topics = [{"name": topic, "partitions": partitions}]
        eventually(lambda: c.call("OffsetCommit", 8, topics=topics, **fields).topics[0].partitions[0].error_code == 0)
    return node


def test_requests_are_counted_timed_and_split_into_stages(new_cluster):
    cluster = new_cluster(settings={"metrics.partitions.max": 2}).start()
    node, topic = cluster[1], create_topic(cluster, 6)
    with Connection(node.port) as c:
        assert [c.produce(topic, batch(numbered(5)), 4).error_code for _ in range(7)] == [0] * 7
        assert c.produce("absent", batch([b"v"])).error_code == 3
    read(cluster, topic, 35, partition=4)
    found = metrics(node)
    assert found['requests_total{api="Produce"}'] == found['request_seconds_count{api="Produce"}'] == 8
    assert found['request_errors_total{api="Produce",error="UnknownTopicOrPartition"}'] == 1
    stages = [f'{{stage="{stage}"}}' for stage in ("queue", "disk", "replication")]
    assert [found[f"produce_stage_seconds_count{stage}"] for stage in stages] == [7] * 3
    assert (
        0 < sum(found[f"produce_stage_seconds_sum{s}"] for s in stages) <= found['request_seconds_sum{api="Produce"}']
    )
    assert found[f'sync_seconds_count{{dir="{node.data}"}}'] >= 7
    assert found['cache_reads_total{outcome="hit"}'] >= 1
    assert found[f'partition_high_watermark{{topic="{topic}",partition="4"}}'] == 35
    assert sum(name.startswith("partition_bytes") for name in found) == 2
    assert found["partitions_without_series"] == found["replicas"] - 2
    promtool("check", "metrics", stdin=get(node, "/metrics")[1])


def test_lag_replication_and_readiness_follow_a_cluster(new_cluster):
    cluster = new_cluster(3).start()
    topic = create_topic(cluster, assignment=[[1, 3], [2, 3], [3, 1]])
    for partition in range(3):
        send(cluster, topic, numbered(10), partition)
    owner = commit(cluster, 'a "group"\n', topic, [1, 4, 10])
    eventually(lambda: metrics(owner)[f'consumer_lag{{group="a \\"group\\"\\n",topic="{topic}"}}'] == 15)
    eventually(lambda: [get(node, "/readyz")[0] for node in cluster.live()] == [200] * 3)
    assert sum(metrics(node)["active_controller"] for node in cluster.live()) == 1

    create_topic(cluster, assignment=[[3]])
    cluster[3].kill()
    eventually(lambda: metrics(cluster[1])["offline_partitions"] == 1)
    found = eventually(lambda: (found := metrics(cluster[1]))["under_replicated_partitions"] >= 2 and found)
    assert (found["fenced_brokers"], found["quorum_live_voters"]) == (1, 2)
    assert found['isr_changes_total{change="shrink"}'] >= 2

    throttle = {"follower.replication.throttled.replicas": "*", "follower.replication.throttled.rate": 0}
    assert alter_config(cluster, BROKER, "", throttle) == 0
    send(cluster, topic, numbered(10))
    cluster[3].start()
    assert get(cluster[3], "/readyz") == (503, "some of its replicas are catching up\n")
    assert alter_config(cluster, BROKER, "", throttle, operation=1) == 0
    eventually(lambda: get(cluster[3], "/readyz")[0] == 200)

    cluster[2].kill()
    cluster[3].kill()
    eventually(lambda: metrics(cluster[1])["controller_connected"] == 0)
    assert [get(cluster[1], path)[0] for path in ("/readyz", "/healthz", "/metrics", "/")] == [200, 200, 200, 404]
    # A rolling restart that waits for readiness gets no further than one broker.
    cluster[1].stop()
    cluster[1].launch()
    eventually(lambda: get(cluster[1], "/readyz")[0] == 503)


def test_a_taken_admin_port_stops_a_node_that_names_it(new_cluster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        node = new_cluster(settings={"admin.listener": f"127.0.0.1:{taken.getsockname()[1]}"})[1]
        node.launch()
        assert node.process.wait(30) == 1
    assert "(admin.listener)" in node.output()


def test_logs_are_json_levels_change_live_and_slow_requests_are_named(new_cluster):
    cluster = new_cluster(settings={"logging.format": "json", "logging.slow.request.ms": -1}).start()
    node, topic = cluster[1], create_topic(cluster)

    def lines(target):
        whole = node.output().split("\n")[:-1]
        return [line for line in map(json.loads, whole) if line["target"].startswith(target)]

    assert describe_config(cluster, LOGGERS, 1)["bobbin::server"].value == "INFO"
    assert {line["level"] for line in lines("bobbin::server")} <= {"INFO", "WARN"}
    assert alter_config(cluster, LOGGERS, 1, {"bobbin.server": "debug"}) == 0
    for name in ("bobbin::server", "bobbin.server"):  # kafka-configs.sh needs the second to be listed.
        assert describe_config(cluster, LOGGERS, 1)[name].value == "DEBUG"
    eventually(lambda: any(line["level"] == "DEBUG" for line in lines("bobbin::server")))
    assert alter_config(cluster, LOGGERS, 1, {"bobbin::server": ""}, operation=1) == 0
    assert describe_config(cluster, LOGGERS, 1)["bobbin::server"].value == "INFO"
    for bad in ({"root": "LOUD"}, {"kafka.server": "INFO"}):
        assert alter_config(cluster, LOGGERS, 1, bad) == INVALID_CONFIG

    assert not lines("bobbin::slow")
    assert alter_config(cluster, BROKER, 1, {"logging.slow.request.ms": 0}) == 0
    with Connection(node.port) as c:
        slow = eventually(lambda: c.produce(topic, batch([b"v"])) and [s for s in lines("bobbin::slow") if "disk" in s])
    assert (slow[0]["api"], slow[0]["client_id"]) == ("Produce", '"wire"')


def test_alerts_and_panels_are_valid_and_use_only_metrics_that_exist(tmp_path):
    promtool("check", "rules", ALERTS)
    rules = ALERTS.read_text()
    assert rules.count("- alert:") == rules.count("action:") > 0
    panels = json.loads((ROOT / "tuning/monitoring" / "dashboard.json").read_text())["panels"]
    queries = [t["expr"].replace("$__rate_interval", "1m") for panel in panels for t in panel.get("targets", [])]
    as_rules = [{"record": f"panel:{i}", "expr": query} for i, query in enumerate(queries)]
    (tmp_path / "panels.yml").write_text(json.dumps({"groups": [{"name": "panels", "rules": as_rules}]}))
    promtool("check", "rules", tmp_path / "panels.yml")
    used = {name.removesuffix("_bucket") for name in re.findall(r"bobbin_\w+", rules + " ".join(queries))}
    assert used <= set(re.findall(r"`(bobbin_\w+)`", (ROOT / "docs" / "monitoring.md").read_text()))


def test_alerts_fire_on_what_they_describe_and_not_before(tmp_path):
    cases = {
        "BobbinOfflinePartitions": {"bobbin_offline_partitions": "0x30 3x60"},
        "BobbinNoActiveController": {"bobbin_active_controller": "1x30 0x60"},
        "BobbinUnderReplicated": {"bobbin_under_replicated_partitions": "0x5 4x5 0x18 4x60"},
        "BobbinIsrFlapping": {'bobbin_isr_changes_total{change="shrink"}': "0x5 500x25 500+1x60"},
        "BobbinDiskFilling": {"bobbin_log_dir_free_bytes": "900x30 900-9x60", "bobbin_log_dir_size_bytes": "1000x90"},
        "BobbinInodesRunningOut": {"bobbin_log_dir_free_inodes": "900x30 150x60", "bobbin_log_dir_inodes": "1000x90"},
        "BobbinNodeRestarting": {"bobbin_start_time_seconds": "1x10 2x40 3x10 4x10 5x20"},
        "BobbinConsumerFallingBehind": {"bobbin_consumer_lag": "900000-1000x30 900000+1000x60"},
    }
    tests = []
    for alert, series in cases.items():
        query = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}}) or vector(0)'
        checks = [{"expr": query, "eval_time": at, "exp_samples": [{"value": n}]} for at, n in (("29m", 0), ("80m", 1))]
        inputs = [{"series": name, "values": values} for name, values in series.items()]
        tests.append({"interval": "1m", "input_series": inputs, "promql_expr_test": checks})
    (tmp_path / "cases.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    promtool("test", "rules", tmp_path / "cases.yml")
