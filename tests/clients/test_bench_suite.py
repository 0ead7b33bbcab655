"""bench/run measures each kind of scenario and reports on it. Nothing here is about speed."""

import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

import pytest

from cluster import BOBBIN, KAFKA_HOME

SMALL_DISTURBANCE = """
[scenarios.small]
title = "small"
kind = "disturbed"
settings = {{ "log.cleaner.backoff.ms" = 50, "log.retention.check.interval.ms" = 50, "log.initial.task.delay.ms" = 0 }}
prepare = ['''produce --topic old --partitions 1 --keys 500 --bytes 6MiB
    --topic-config segment.bytes=1048576 --topic-config file.delete.delay.ms=0''']
args = "produce --batch-size 0 --duration 2.5s"
targets = [{{ metric = "p99_us", at_most = 2, baseline = "undisturbed_p99_us" }}]
[scenarios.small.work]
peak = ["produce --batch-size 0 --rate 400 --duration 0.2s"]
topic = "old"
switch = {{ {switch} }}
after_seconds = 1
shrinks_to = 0.5
logged = "(compacted|deleting from) .*/old-0"
logged_at_start = "(compacting|deleting from) .*/old-0"
"""
SMALL_CLUSTERS = """
[limits.loopback]
title = "loopback"
tool = "loopback"
args = "--duration 0.1s"
metric = "mib_per_second"

[scenarios.alone]
title = "alone"
kind = "load"
args = "produce --bytes 2MiB"
targets = []

[scenarios.replicated]
title = "replicated"
kind = "load"
nodes = 3
args = "produce --bytes 2MiB --replication-factor 3"
targets = [
    { metric = "mib_per_second", at_least = 0.7, lowest_of = ["loopback"], shared_by = 3 },
    { metric = "broker_cpu_seconds_per_gib", at_most = 4, versus = "alone" },
]

[scenarios.failover]
title = "failover"
kind = "failover"
nodes = 3
fault = { signal = "SIGKILL", leads_quorum = true }
prepare = ["produce --batch-size 0 --partitions 6 --replication-factor 3 --records 6"]
args = "produce --batch-size 0 --idempotent --connections 1 --in-flight 10 --rate 100 --duration 5s"
targets = [{ metric = "failures", at_most = 0 }]

[scenarios.rolling]
title = "rolling"
kind = "rolling-restart"
nodes = 3
args = "produce --batch-size 0 --partitions 6 --replication-factor 3 --idempotent --rate 200 --duration 10m"
targets = [{ metric = "failures", at_most = 0 }]
"""
SMALL_KINDS = """
[kafka]
warm_up = ["end-to-end --topic warm --replication-factor {nodes} --bytes 1MiB"]

[limits.bare]
title = "bare"
tool = "bare"
args = "bare-receive --connections 1 --bytes 1MiB"
metric = "cpu_seconds_per_gib"

[scenarios.peak]
title = "<script>peak $1 & $2"
kind = "load"
kafka = ["disk", "memory"]
args = "produce --batch-size 0 --in-flight 100 --rate 400 --duration 1s"
targets = [{ metric = "broker_cpu_seconds_per_gib", at_most = 0, lowest_of = ["bare"] }]

[scenarios.tail]
title = "tail"
kind = "tail"
kafka = ["disk"]
half_of = "peak"
prepare = ["produce --records 8"]
args = "end-to-end --batch-size 0 --records 20"
fio = "--rw=write --bs=4k --sync=dsync"
targets = [{ metric = "p99.9_us", baseline = "fio_p99.9_us" }, { metric = "checkpoints", at_most = 0 }]

[scenarios.behind]
title = "behind"
kind = "catch-up"
kafka = ["disk"]
half_of = "peak"
prepare = ["produce --batch-size 0 --partitions 1 --records 100"]
args = "produce --batch-size 0 --in-flight 100 --duration 10m"
consumer = "consume --catch-up"
targets = [{ metric = "caught_up", at_least = 1 }]

[scenarios.kcat]
title = "kcat"
kind = "librdkafka"
kafka = ["disk"]
records = 100
targets = [{ metric = "consume_mib_per_second" }]

[scenarios.written]
title = "written"
kind = "amplification"
kafka = ["disk"]
prepare = ["produce --topic other --batch-size 32KiB --bytes 8MiB"]
args = "produce --bytes 16MiB"
targets = [{ metric = "broker_bytes_per_byte" }]

[scenarios.broken]
title = "broken"
kind = "load"
args = "consume"
targets = []

[soak]
settings = { "log.retention.check.interval.ms" = 50, "log.initial.task.delay.ms" = 0 }
read_back = ["bulk"]
max_stored_mib = 1000
loads = { bulk = "end-to-end --topic bulk --bytes 1MiB", small = "produce --batch-size 0 --records 5 --rate 100" }
"""
SMALL_ROUNDS = """
[scenarios.trickle]
title = "trickle"
kind = "rounds"
kafka = ["defaults"]
load = "trickle"
parameters = { rate = 100, seconds = 0.2, partitions = 4, groups = 2 }
targets = [{ metric = "core_percent", at_most = 0.25, kafka = "defaults" }]

[scenarios.delivery]
title = "delivery"
kind = "rounds"
load = "delivery"
bare = "bare-journal"
runs = 2
parameters = { seconds = 0.1 }
targets = [
    { metric = "cpu_us_per_record", at_most = 0, alternative = true },
    { metric = "cpu_us_per_record", at_least = 0, bare = true, worst = true, alternative = true },
]

[scenarios.bulk]
title = "bulk"
kind = "rounds"
load = "bulk"
bare = "bare-files"
parameters = { mib = 4, partitions = 2 }
targets = [{ metric = "consume_cpu_seconds_per_gib", bare = true }]

[scenarios.one-thread]
title = "one thread"
kind = "rounds"
load = "prebuilt"
bare = "bare-journal"
parameters = { rate = 1000, seconds = 0.1, partitions = 4, connections = 4 }
targets = []

[scenarios.two-threads]
title = "two threads"
kind = "load"
bare = "bare-journal --threads 2"
args = "produce --batch-size 0 --partitions 4 --records 500"
targets = [{ metric = "requests_per_cpu_second", versus = "one-thread", bare = true }]
"""
ONE_LOAD = """
[scenarios.small]
title = "small"
kind = "rounds"
load = "{load}"
nodes = {nodes}
targets = []
"""
NEVER_CACHED = """
[scenarios.cold]
title = "cold"
kind = "load"
prepare = ["produce --bytes 4MiB"]
restart = true
from_memory = true
args = "consume"
targets = []

[scenarios.next]
title = "next"
kind = "load"
args = "produce --bytes 1MiB"
targets = [{ metric = "mib_per_second", at_least = 1, versus = "cold" }]
"""
RUN = Path(__file__).parents[2] / "bench" / "run"

only_bobbin = pytest.mark.skipif(bool(KAFKA_HOME), reason="bench/run starts only bobbin")


def run_suite(scenarios: str, directory: Path, flags: str = "") -> subprocess.CompletedProcess[str]:
    file = directory / "scenarios.toml"
    file.write_text(scenarios)
    flags += f" --bobbin {BOBBIN} --dir {directory} --scenarios {file} --repeats 1 --json --report {directory}"
    command, env = [sys.executable, str(RUN), *flags.split()], os.environ | {"BENCH_SETTLE_SECONDS": "0"}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=180, check=False)


def disturbed_by(switch: str, directory: Path) -> subprocess.CompletedProcess[str]:
    return run_suite(SMALL_DISTURBANCE.format(switch=switch), directory)


def on_three_nodes(name: str, directory: Path) -> Any:
    done = run_suite(SMALL_CLUSTERS, directory, f"--only {name} --shards 1")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@only_bobbin
def test_the_suite_runs_what_is_chosen_and_leaves_nothing_behind(tmp_path: Path, tmp_path_factory: Any) -> None:
    command = [str(RUN), "--bobbin", BOBBIN, "--dir", str(tmp_path), "--repeats", "1", "--only", "start", "--json"]
    command += ["--report", str(tmp_path_factory.mktemp("report"))]
    results = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert not results["limits"] and list(results["scenarios"]) == ["start"]
    assert results["scenarios"]["start"]["medians"]["milliseconds"] > 0
    assert not list(tmp_path.iterdir())


@only_bobbin
@pytest.mark.parametrize("switch", ['"retention.bytes" = 1', '"cleanup.policy" = "compact"'])
def test_the_suite_sets_a_disturbed_load_beside_an_undisturbed_one(tmp_path: Path, switch: str) -> None:
    done = disturbed_by(switch, tmp_path)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)["scenarios"]["small"]
    medians = result["medians"]
    assert result["verdicts"][0]["ratio"] == medians["p99_us"] / medians["undisturbed_p99_us"]
    assert medians["work_seconds"] > 0 and medians["freed_mib"] > 3


@only_bobbin
def test_the_suite_fails_if_nothing_disturbed_the_load(tmp_path: Path) -> None:
    done = disturbed_by('"max.message.bytes" = 500000', tmp_path)
    assert done.returncode == 1 and "did not change while the load ran" in done.stderr


@only_bobbin
def test_the_suite_sets_a_cluster_beside_one_node_and_a_share_of_a_limit(tmp_path: Path) -> None:
    results = on_three_nodes("replicated", tmp_path)
    rate, cpu = results["scenarios"]["replicated"]["verdicts"]
    assert rate["limit"] == results["limits"]["loopback"]["measured"]["median"] / 3
    assert cpu["limit"] == results["scenarios"]["alone"]["medians"]["broker_cpu_seconds_per_gib"]


@only_bobbin
def test_the_suite_times_a_failover(tmp_path: Path) -> None:
    medians = on_three_nodes("failover", tmp_path)["scenarios"]["failover"]["medians"]
    assert (medians["partitions_led"], medians["failures"], medians["requests"]) == (2, 0, 500)
    assert medians["milliseconds"] > 0


@only_bobbin
def test_the_suite_restarts_each_node_under_load(tmp_path: Path) -> None:
    result = on_three_nodes("rolling", tmp_path)["scenarios"]["rolling"]
    assert result["verdicts"][0]["met"] and result["medians"]["requests"] > 0


@only_bobbin
def test_the_suite_measures_each_kind_and_reports_even_after_a_failure(tmp_path: Path) -> None:
    done = run_suite(SMALL_KINDS, tmp_path, "--keep-going --shards 1")
    results = json.loads(done.stdout)
    assert done.returncode == 1 and list(results["failures"]) == ["broken"], done.stderr
    assert results == json.loads((tmp_path / "results.json").read_text())
    peak, tail, behind, kcat, written = (scenario["medians"] for scenario in results["scenarios"].values())
    assert tail["offered_mib_per_second"] == pytest.approx(peak["mib_per_second"] / 2, rel=0.1)
    assert tail["fio_p99.9_us"] > 0 and tail["checkpoints"] == tail["deleted_records"] == 0
    assert behind["caught_up"] == 1 and behind["undisturbed_p99_us"] > 0
    assert kcat["produce_cpu_seconds_per_gib"] > 0 and written["broker_bytes_per_byte"] >= 1

    page = (tmp_path / "report.html").read_text()
    assert "2 of 3 targets met" in page and results["machine"]["kernel"] in page and "there is no topic" in page
    assert "&lt;script&gt;peak $1 &amp; $2" in page and "<script" not in page and "http" not in page.split("<figure")[0]
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    assert len(images) == page.count("src=") == 3 and all(b"<svg" in base64.b64decode(image) for image in images)


@only_bobbin
@pytest.mark.parametrize(
    ("load", "nodes", "parameters", "metric"),
    [
        ("trickle", 3, "rate=100 seconds=0.2 partitions=4", "p50_us"),
        ("stream", 1, "records=2000 keyed=true idempotent=true", "cpu_seconds_per_million"),
        ("stream", 1, "records=2000 keyed=true client=kcat values=json compression=zstd", "cpu_seconds_per_million"),
        ("backlog", 1, "mib=2 consumers=3", "disk_bytes_per_byte_served"),
        ("waiting", 1, "produces=30 consumers=2", "tenth_cpu_us_per_record"),
        ("joining", 1, "members=20 partitions=4", "cpu_us_per_member"),
    ],
)
def test_a_load_in_rounds_takes_its_parameters_from_the_command_line(
    tmp_path: Path, load: str, nodes: int, parameters: str, metric: str
) -> None:
    flags = " ".join(f"--set {parameter}" for parameter in parameters.split())
    done = run_suite(ONE_LOAD.format(load=load, nodes=nodes), tmp_path, f"{flags} --shards 1")
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert results["scenarios"]["small"]["medians"][metric] > 0 and not results["marks"]


@only_bobbin
def test_a_load_fails_if_its_records_are_refused(tmp_path: Path) -> None:
    flags = "--set records=10 --set record_size=5000 --override message.max.bytes=1000"
    done = run_suite(ONE_LOAD.format(load="stream", nodes=1), tmp_path, flags)
    assert done.returncode == 1 and "10 records were refused" in done.stderr


@only_bobbin
def test_bare_brokers_take_the_same_loads_and_are_judged_against(tmp_path: Path) -> None:
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("a bare broker has a CPU for each thread")
    done = run_suite(SMALL_ROUNDS, tmp_path)
    assert done.returncode == 0, done.stderr
    trickle, delivery, bulk, one, two = json.loads(done.stdout)["scenarios"].values()

    def bare(scenario: Any, metric: str) -> float:
        return float(median(sample[metric] for sample in scenario["contenders"]["bare"]))

    assert trickle["verdicts"][0]["met"] is None

    missed, met = delivery["verdicts"]
    assert (missed["met"], missed["excused"], met["met"]) == (False, True, True)
    first, second = (sample["cpu_us_per_record"] for sample in delivery["samples"])
    assert met["ratio"] == min(first, second) / bare(delivery, "cpu_us_per_record")
    assert bulk["verdicts"][0]["limit"] == bare(bulk, "consume_cpu_seconds_per_gib")

    metric = "requests_per_cpu_second"
    ours, theirs = two["medians"][metric] / one["medians"][metric], bare(two, metric) / bare(one, metric)
    assert two["verdicts"][0]["ratio"] == pytest.approx(ours / theirs)
    assert "1 of 1 targets met" in (tmp_path / "report.html").read_text()


@only_bobbin
def test_a_failed_precondition_is_tried_again_and_marked_and_the_run_goes_on(tmp_path: Path) -> None:
    done = run_suite(NEVER_CACHED, tmp_path)
    assert done.returncode == 0 and "cold is tried again" in done.stderr, done.stderr
    results = json.loads(done.stdout)
    assert "was not in the cache" in results["marks"]["cold, repeat 1/1"] and not results["failures"]
    assert list(results["scenarios"]) == ["next"] and results["scenarios"]["next"]["verdicts"][0]["met"] is None
    assert "was not in the cache" in (tmp_path / "report.html").read_text()


def test_the_suite_names_an_unknown_parameter(tmp_path: Path) -> None:
    done = run_suite(SMALL_ROUNDS, tmp_path, "--only trickle --set speed=1")
    assert done.returncode == 1 and "no parameter speed" in done.stderr


def test_the_shipped_scenarios_name_only_what_exists() -> None:
    check = """
from pathlib import Path
from suite import rounds, scenarios
suite, earlier = scenarios.load(Path("scenarios.toml")), {""}
for scenario in suite.scenarios.values():
    assert scenario.load == "" or rounds.find_load(scenario.load, scenario.parameters), scenario.name
    for target in scenario.targets:
        assert target.versus in earlier and set(target.limits) <= suite.limits.keys(), scenario.name
        assert scenario.bare or not target.bare, scenario.name
        assert target.kafka in ["", *scenario.kafka] or "memory" in scenario.kafka, scenario.name
    earlier.add(scenario.name)
"""
    subprocess.run([sys.executable, "-c", check], cwd=RUN.parent, check=True)


@only_bobbin
def test_a_soak_has_figures_for_each_interval_and_a_bound_on_its_data(tmp_path: Path) -> None:
    done = run_suite(SMALL_KINDS, tmp_path, "--soak 2s")
    assert done.returncode == 0, done.stderr
    first, second = json.loads(done.stdout)["soak"]
    assert all(first[name] > 0 for name in ("bulk_mib_per_second", "small_p99_us", "resident_mib", "stored_mib"))
    assert second["elapsed_seconds"] > first["elapsed_seconds"]

    done = run_suite(SMALL_KINDS.replace("max_stored_mib = 1000", "max_stored_mib = 0"), tmp_path, "--soak 1d")
    assert done.returncode == 1 and "retention has fallen behind" in done.stderr
    assert len(json.loads((tmp_path / "results.json").read_text())["soak"]) == 1


@pytest.mark.parametrize(
    "flags", ["--soak 0s", "--soak soon", "--soak 1s --only peak", "--kafka-home /dev/null", "--set rate=1"]
)
def test_the_suite_names_a_bad_flag(tmp_path: Path, flags: str) -> None:
    done = run_suite(SMALL_KINDS, tmp_path, flags)
    assert done.returncode in (1, 2) and flags.split()[0] in done.stderr.splitlines()[-1]


@pytest.mark.skipif(not KAFKA_HOME, reason="needs Apache Kafka")
def test_the_suite_sets_kafka_beside_bobbin_at_both_durabilities(tmp_path: Path) -> None:
    done = run_suite(SMALL_KINDS, tmp_path, f"--only peak --kafka-home {KAFKA_HOME}")
    assert done.returncode == 0, done.stderr
    peak, metric = json.loads(done.stdout)["scenarios"]["peak"], "broker_cpu_seconds_per_gib"
    disk, memory = peak["comparisons"]
    samples = {name: runs[0][metric] for name, runs in peak["contenders"].items()}
    assert disk["ratio"] == peak["medians"][metric] / samples["kafka-disk"]
    assert memory["ratio"] == samples["bobbin-memory"] / samples["kafka-memory"]


@pytest.mark.skipif(not KAFKA_HOME, reason="needs Apache Kafka")
def test_the_suite_judges_a_syncing_bobbin_by_kafka_with_its_defaults(tmp_path: Path) -> None:
    done = run_suite(SMALL_ROUNDS, tmp_path, f"--only trickle --kafka-home {KAFKA_HOME}")
    assert done.returncode == 0, done.stderr
    trickle = json.loads(done.stdout)["scenarios"]["trickle"]
    [(contender, [kafka])] = trickle["contenders"].items()
    assert contender == "kafka-memory" and kafka["compiler_percent"] > 0
    assert trickle["verdicts"][0]["ratio"] == trickle["medians"]["core_percent"] / kafka["core_percent"]
