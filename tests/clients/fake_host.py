"""A stand-in for /sys and /proc: four cores of two threads, an NVMe drive and a network card, all badly tuned."""

import os
from pathlib import Path

CPU = "sys/devices/system/cpu"
DRIVE = "sys/devices/pci0000:00/0000:00:01.0"
DISK = f"{DRIVE}/nvme/nvme0/nvme0n1"
CARD = "sys/devices/pci0000:00/0000:00:02.0"
CLOCK = "sys/devices/system/clocksource/clocksource0"
HUGE_PAGES = "sys/kernel/mm/transparent_hugepage"
ROOT_MOUNT = "20 1 0:20 / / rw,relatime - overlay overlay rw"
LIMITS = """Limit                     Soft Limit           Hard Limit           Units
Max open files            1024                 524288               files
Max locked memory         unlimited            unlimited            bytes"""


class FakeHost:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.state = root / "var/lib/bobbin-tune/saved.json"
        self._add_cpus()
        self._add_devices()
        self.mount("259:1", "xfs")
        for path, text in {
            f"{CLOCK}/current_clocksource": "hpet",
            f"{CLOCK}/available_clocksource": "tsc hpet acpi_pm ",
            f"{HUGE_PAGES}/enabled": "always madvise [never]",
            f"{HUGE_PAGES}/defrag": "always defer defer+madvise [madvise] never",
            "proc/1/comm": "systemd",
            "proc/self/limits": LIMITS,
            "proc/sys/fs/file-max": "9223372036854775807",
            "proc/sys/fs/nr_open": "65536",
            "proc/sys/kernel/io_uring_disabled": "0",
            "proc/sys/kernel/random/boot_id": "first",
            "proc/sys/net/core/rmem_max": "212992",
            "proc/sys/net/core/somaxconn": "128",
            "proc/sys/net/ipv4/tcp_rmem": "4096\t131072\t6291456",
            "proc/sys/net/ipv4/tcp_wmem": "4096\t16384\t1048576",
            "proc/sys/net/ipv4/tcp_slow_start_after_idle": "1",
            "proc/sys/vm/swappiness": "60",
        }.items():
            self.write(path, text)

    def _add_cpus(self) -> None:
        self.write(f"{CPU}/online", "0-7")
        for cpu in range(8):
            policy = f"{CPU}/cpufreq/policy{cpu % 4}"
            self.write(f"{policy}/scaling_governor", "powersave")
            self.write(f"{policy}/scaling_available_governors", "performance powersave")
            self.link(f"{CPU}/cpu{cpu}/cpufreq", policy)
            self.write(f"{CPU}/cpu{cpu}/topology/thread_siblings_list", f"{cpu % 4},{cpu % 4 + 4}")
            for state, wake_us in enumerate([0, 2, 170]):
                self.write(f"{CPU}/cpu{cpu}/cpuidle/state{state}/latency", str(wake_us))
                self.write(f"{CPU}/cpu{cpu}/cpuidle/state{state}/disable", "0")

    def _add_devices(self) -> None:
        queue = {"scheduler": "none [mq-deadline]", "rotational": "0", "rq_affinity": "1", "write_cache": "write back"}
        for name, text in queue.items():
            self.write(f"{DISK}/queue/{name}", text)
        self.write(f"{DISK}/nvme0n1p1/partition", "1")
        self.link("sys/dev/block/259:1", f"{DISK}/nvme0n1p1")
        self.write("sys/class/net/lo/operstate", "unknown")
        self.write("sys/class/net/eth0/operstate", "up")
        self.link("sys/class/net/eth0/device", CARD)
        self.write(f"{CARD}/local_cpulist", "0-7")
        interrupts = [(DRIVE, "nvme0q0", "3"), (DRIVE, "nvme0q1", "1"), (CARD, "mlx5_async0", "0-7")]
        interrupts += [(CARD, f"mlx5_comp{queue}", "0-7") for queue in range(3)]
        for number, (adapter, handler, cpus) in enumerate(interrupts, start=40):
            self.write(f"{adapter}/msi_irqs/{number}", "msix")
            self.write(f"proc/irq/{number}/smp_affinity_list", cpus)
            (self.root / f"proc/irq/{number}/{handler}").mkdir()

    def mount(self, device: str, kind: str, options: str = "rw") -> None:
        data = f"21 20 {device} / /fast\\040data rw,noatime shared:1 - {kind} /dev/some {options}"
        self.write("proc/self/mountinfo", f"{ROOT_MOUNT}\n{data}")

    def write(self, path: str, text: str) -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(f"{text}\n")

    def link(self, path: str, target: str) -> None:
        link = self.root / path
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(self.root / target, link.parent))

    def value(self, path: str) -> str:
        """What the kernel would take the file to be set to."""
        text = (self.root / path).read_text()
        return " ".join(text.partition("[")[2].partition("]")[0].split() or text.split())

    def values(self) -> dict[str, str]:
        walked = [entry for top in ["sys", "proc"] for entry in os.walk(self.root / top)]
        paths = [os.path.relpath(Path(parent, name), self.root) for parent, _, names in walked for name in names]
        return {path: self.value(path) for path in paths}
