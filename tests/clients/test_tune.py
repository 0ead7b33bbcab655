"""`bobbin tune` and the files in tuning/. Whatever may write a setting is given a fake host as its root."""

import fcntl
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest

from cluster import BOBBIN, KAFKA_HOME
from fake_host import CARD, CLOCK, CPU, DISK, HUGE_PAGES, FakeHost

pytestmark = pytest.mark.skipif(bool(KAFKA_HOME), reason="these are bobbin's own commands")

PROJECT = Path(__file__).resolve().parents[2]
SETTINGS = "log.dirs=/fast data/bobbin\nshard.cpus=1-3\nsocket.listen.backlog.size=4096\n"
SWAPPINESS = "proc/sys/vm/swappiness"
QUEUES = [f"proc/irq/{number}/smp_affinity_list" for number in [43, 44, 45]]


@pytest.fixture
def host(tmp_path: Path) -> FakeHost:
    made = FakeHost(tmp_path / "host")
    made.write("server.properties", SETTINGS)
    return made


def run(*words: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([BOBBIN, *words], capture_output=True, text=True, timeout=60, check=False)


def tune(host: FakeHost, words: str, exits: int) -> subprocess.CompletedProcess[str]:
    done = run("tune", *words.split(), host.root / "server.properties", "--root", host.root)
    assert done.returncode == exits, done.stdout + done.stderr
    return done


def checked(host: FakeHost, check: str, flags: str = "") -> list[Any]:
    items = json.loads(tune(host, f"check --json {flags}", 3).stdout)["checks"]
    return [item for item in items if item["check"] == check]


def differences(before: dict[str, str], host: FakeHost) -> dict[str, str]:
    return dict(host.values().items() - before.items())


def test_check_gives_each_finding_a_reason_and_writes_nothing(host: FakeHost) -> None:
    before = host.values()
    report = json.loads(tune(host, "check --json", 3).stdout)
    found = [item for item in report["checks"] if item["status"] == "change"]
    assert report["findings"] == len(found) and all(item["reason"] and item["changes"] for item in found)
    assert {item["check"] for item in found} == {
        *["governor", "c-states", "nic-interrupts", "disk-interrupts", "io-scheduler", "huge-pages", "swappiness"],
        *["socket-buffers", "listen-backlog", "slow-start", "clock-source", "limits"],
    }
    assert host.values() == before and not host.state.parent.exists()


def test_the_table_is_aligned_and_says_why(host: FakeHost) -> None:
    table, reasons, summary = tune(host, "check", 3).stdout.split("\n\n")
    header, *rows = table.splitlines()
    assert all(re.match(r" \S", row[header.index(column) - 1 :]) for row in rows for column in ["CHECK", "NOW"])
    assert re.search(r"CHANGE +swappiness +vm.swappiness +60 +1\n", table)
    assert "in swap" in reasons and "bobbin tune apply" in summary


def test_apply_makes_exactly_these_changes_and_revert_undoes_them(host: FakeHost) -> None:
    before = host.values()
    tune(host, "apply", 0)
    assert differences(before, host) == {
        **{f"{CPU}/cpufreq/policy{policy}/scaling_governor": "performance" for policy in range(4)},
        **{f"{CPU}/cpu{cpu}/cpuidle/state2/disable": "1" for cpu in range(8)},
        **dict(zip(QUEUES, "040", strict=True)),
        f"{DISK}/queue/scheduler": "none",
        f"{DISK}/queue/rq_affinity": "2",
        f"{HUGE_PAGES}/enabled": "madvise",
        f"{HUGE_PAGES}/defrag": "defer",
        f"{CLOCK}/current_clocksource": "tsc",
        SWAPPINESS: "1",
        "proc/sys/fs/nr_open": "1048576",
        "proc/sys/net/core/somaxconn": "4096",
        "proc/sys/net/ipv4/tcp_wmem": "4096 16384 4194304",
        "proc/sys/net/ipv4/tcp_slow_start_after_idle": "0",
    }
    assert "No findings" in tune(host, "check", 0).stdout
    tune(host, "revert", 0)
    assert host.values() == before and not host.state.exists()
    assert "Nothing to revert" in tune(host, "revert", 0).stdout


def test_the_throughput_profile_lets_cores_sleep_and_widens_sockets(host: FakeHost) -> None:
    host.write("server.properties", f"{SETTINGS}shard.cpus=0-7\nsocket.receive.buffer.bytes=1000000")
    tune(host, "apply --profile throughput", 0)
    assert host.value(f"{CPU}/cpu1/cpuidle/state2/disable") == "0"
    assert host.value("proc/sys/net/ipv4/tcp_rmem") == "4096 131072 16777216"
    assert host.value("proc/sys/net/core/rmem_max") == "1000000"
    assert [host.value(queue) for queue in QUEUES] == ["0", "1", "2"]


def test_dry_runs_show_the_changes_and_write_nothing(host: FakeHost) -> None:
    before = host.values()
    planned = json.loads(tune(host, "apply --dry-run --json", 3).stdout)["changes"]
    assert host.values() == before and not host.state.parent.exists()
    tune(host, "apply", 0)
    assert differences(before, host) == {change["path"][1:]: change["to"] for change in planned}
    tuned = host.values()
    assert tune(host, "revert --dry-run", 0).stdout.count("would write") == len(planned)
    assert host.values() == tuned and host.state.exists()


def test_applying_again_keeps_the_first_originals(host: FakeHost) -> None:
    before = host.values()
    tune(host, "apply", 0)
    saved = host.state.read_bytes()
    assert "Nothing to change" in tune(host, "apply", 0).stdout and host.state.read_bytes() == saved
    host.write(SWAPPINESS, "30")
    tune(host, "apply --profile throughput", 0)
    tune(host, "revert", 0)
    assert host.values() == before


def test_values_from_an_earlier_boot_are_not_put_back(host: FakeHost) -> None:
    tune(host, "apply", 0)
    host.write("proc/sys/kernel/random/boot_id", "second")
    host.write(SWAPPINESS, "30")
    before = host.values()
    tune(host, "apply", 0)
    tune(host, "revert", 0)
    assert host.values() == before


@pytest.mark.parametrize("command", ["apply", "revert"])
@pytest.mark.parametrize(("text", "words"), [('{"version": 2}', "version 2"), ('{"vers', "saved.json")])
def test_a_newer_or_damaged_file_is_refused_and_kept(host: FakeHost, command: str, text: str, words: str) -> None:
    host.write(str(host.state), text)
    before = host.values()
    assert words in tune(host, command, 1).stderr
    assert host.values() == before and host.state.read_text().strip() == text


def test_nothing_changes_unless_the_old_values_are_saved(host: FakeHost) -> None:
    before = host.values()
    host.state.with_name("saved.json.new").mkdir(parents=True)
    assert "cannot save" in tune(host, "apply", 1).stderr and host.values() == before


def test_a_second_run_is_kept_out(host: FakeHost) -> None:
    host.state.parent.mkdir(parents=True)
    lock = os.open(host.state.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another `bobbin tune`" in tune(host, "apply", 1).stderr
    finally:
        os.close(lock)


def test_a_refused_write_fails_the_run_but_not_the_other_changes(host: FakeHost) -> None:
    host.write("elsewhere", "60")
    (host.root / SWAPPINESS).unlink()
    host.link(SWAPPINESS, "elsewhere")
    assert "FAILED: it is not a kernel setting" in tune(host, "apply", 1).stdout
    assert (host.value("elsewhere"), host.value(f"{DISK}/queue/scheduler")) == ("60", "none")


def test_no_link_leads_out_of_the_root(host: FakeHost) -> None:
    host.write("../outside", "60")
    (host.root / SWAPPINESS).unlink()
    host.link(SWAPPINESS, "../outside")
    tune(host, "apply", 0)
    assert host.value("../outside") == "60"


def test_revert_never_stops_flushes_and_keeps_what_it_could_not_put_back(host: FakeHost) -> None:
    before = host.values()
    tune(host, "apply", 0)
    saved, unsafe = json.loads(host.state.read_text()), {"path": f"/{DISK}/queue/write_cache", "value": "write through"}
    host.state.write_text(json.dumps({**saved, "originals": [*saved["originals"], unsafe]}))
    assert "never changed" in tune(host, "revert", 1).stdout
    assert host.values() == before and json.loads(host.state.read_text())["originals"] == [unsafe]


def test_revert_passes_over_a_device_that_has_gone(host: FakeHost) -> None:
    tune(host, "apply", 0)
    shutil.rmtree(host.root / DISK)
    tune(host, "revert", 0)
    assert host.value(SWAPPINESS) == "60" and not host.state.exists()


def test_what_only_an_operator_can_settle_remains_after_apply(host: FakeHost) -> None:
    host.write("server.properties", f"{SETTINGS}shard.cpus=1-3,5")
    host.write("proc/77/comm", "irqbalance")
    host.write("proc/self/limits", "Max open files  1024  4096  files")
    host.write(f"{CLOCK}/available_clocksource", "hpet acpi_pm")
    host.write(f"{DISK}/queue/write_cache", "write through")
    host.write(f"{DISK}/device/scsi_disk/0:0:0:0/cache_type", "write back")
    host.mount("259:1", "btrfs", "rw,nobarrier")
    remaining = json.loads(tune(host, "apply --json", 3).stdout)["remaining"]
    assert {item["check"]: item["wanted"] for item in remaining} == {
        "sibling-threads": "shard.cpus=1-3",
        "irq-balancer": "stopped",
        "write-cache": "write back",
        "file-system": "xfs or ext4",
        "mount-options": "mounted without it",
        "clock-source": "a stable TSC",
        "limits": "65536 or more",
    }
    assert host.value(f"{DISK}/queue/write_cache") == "write through"


def test_disks_are_found_below_a_volume_and_a_spinning_one_keeps_its_scheduler(host: FakeHost) -> None:
    volume, spinning = "sys/devices/virtual/block/dm-0", "sys/devices/ata1/block/sda"
    host.write(f"{spinning}/queue/scheduler", "none [bfq]")
    host.write(f"{spinning}/queue/rotational", "1")
    host.link(f"{volume}/slaves/nvme0n1p1", f"{DISK}/nvme0n1p1")
    host.link(f"{volume}/slaves/sda", spinning)
    host.link("sys/dev/block/253:0", volume)
    host.mount("253:0", "ext4")
    statuses = {item["subject"]: item["status"] for item in checked(host, "io-scheduler")}
    assert statuses == {"nvme0n1": "change", "sda": "note"}


def test_interrupts_stay_near_their_card_and_where_the_kernel_fixes_them(host: FakeHost) -> None:
    host.write(f"{CARD}/local_cpulist", "2-3,6-7")
    (host.root / QUEUES[2]).chmod(0o444)
    [card] = checked(host, "nic-interrupts")
    assert {change["path"][1:]: change["to"] for change in card["changes"]} == {QUEUES[0]: "6", QUEUES[1]: "7"}


def test_a_host_that_shows_almost_nothing_has_no_findings(tmp_path: Path) -> None:
    (tmp_path / "proc").mkdir()
    (tmp_path / CPU).mkdir(parents=True)
    (tmp_path / CPU / "online").write_text("0-1\n")
    done = run("tune", "check", "--root", tmp_path)
    assert done.returncode == 0 and re.search("unknown +governor", done.stdout)


def test_check_reads_a_real_kernel() -> None:
    done = run("tune", "check", "--json")
    report = json.loads(done.stdout)
    assert done.returncode == (3 if report["findings"] else 0)
    [swappiness] = [item["current"] for item in report["checks"] if item["check"] == "swappiness"]
    assert swappiness == Path("/", SWAPPINESS).read_text().strip()


def test_bad_input_is_named(host: FakeHost, tmp_path: Path) -> None:
    assert "fastest" in tune(host, "check --profile fastest", 2).stderr
    host.write("server.properties", "shard.cpus=7-8")
    assert "CPU 8" in tune(host, "check", 1).stderr
    done = run("tune", "check", "--root", tmp_path)
    assert done.returncode == 1 and "lacks sys or proc" in done.stderr


def test_disk_measures_suggests_and_leaves_nothing(tmp_path: Path) -> None:
    command: list[str | Path] = ["tune", "disk", tmp_path, "--size", "8MiB", "--duration", "50ms"]
    done = run(*command, "--json")
    report = json.loads(done.stdout)
    measured, [cleaner, _] = report["measured"], report["suggestions"]
    assert done.returncode == (3 if report["findings"] else 0)
    assert measured["write_mib_per_second"] > 0 and measured["read_mib_per_second"] > 0
    assert all(0 < measured[name]["p50_us"] <= measured[name]["p99_us"] for name in ["sync", "busy_sync"])
    assert cleaner["setting"] in run(*command).stdout and not list(tmp_path.iterdir())
    (tmp_path / "suggested").write_text(f"{cleaner['setting']}={cleaner['value']}")
    assert run("config", "check", tmp_path / "suggested").stderr == ""


def test_disk_refuses_what_it_cannot_measure(tmp_path: Path) -> None:
    cases = [("missing", "8MiB", 1, "scratch file"), ("", "9999TiB", 1, "MiB free"), ("", "1MiB", 2, "8MiB")]
    for name, size, code, words in cases:
        done = run("tune", "disk", tmp_path / name, "--size", size)
        assert done.returncode == code and words in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("profile", ["low-latency", "throughput"])
def test_every_setting_of_a_profile_has_an_effect(profile: str) -> None:
    done = run("config", "check", PROJECT / f"tuning/{profile}.properties")
    assert (done.returncode, done.stderr) == (0, "")


def test_the_suite_sets_each_profile_beside_the_defaults(tmp_path: Path) -> None:
    small = re.sub(r"--bytes \w+", "--bytes 1MiB", (PROJECT / "bench/scenarios.toml").read_text())
    (tmp_path / "small.toml").write_text(re.sub(r"--warm-up 1s --duration \w+", "--records 20", small))
    flags = f"--bobbin {BOBBIN} --dir {tmp_path} --scenarios {tmp_path}/small.toml --repeats 1 --only profiles --json"
    # Without the wait for a quiet disk, which other tests keep busy.
    main = "import sys, suite.scratch as s, suite.main as m; s.MAX_SETTLE_SECONDS = 0; sys.exit(m.main())"
    command = ["python3", "-c", main, *flags.split()]
    done = subprocess.run(command, cwd=PROJECT / "bench", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    compared = {
        (name, verdict["target"]["metric"])
        for name, result in json.loads(done.stdout)["scenarios"].items()
        for verdict in result["verdicts"]
        if verdict["ratio"]
    }
    figures = [("one-record", "p50_us"), ("one-record", "p99_us"), ("bulk", "mib_per_second")]
    profiles = ["low-latency", "throughput"]
    assert compared == {(f"{profile}-{load}", metric) for profile in profiles for load, metric in figures}
