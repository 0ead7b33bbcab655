"""What the figures were measured on."""

import os
import platform
import re
from datetime import UTC, datetime
from pathlib import Path

from .tools import output_of


def describe(bobbin: Path, directory: Path, kafka_home: Path | None) -> dict[str, str]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    device, file_system = output_of("df", "--output=source,fstype", directory).splitlines()[-1].rsplit(maxsplit=1)
    facts = {
        "date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "bobbin": output_of(bobbin, "--version").strip(),
        "CPU": f"{len(os.sched_getaffinity(0))} × {model[1] if model else platform.machine()}",
        "memory": f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') / 2**30:.1f} GiB",
        "kernel": f"{platform.system()} {platform.release()}",
        "disk": f"{file_system} on {device.strip()}",
        "load average at the start": f"{os.getloadavg()[0]:.2f}",
    }
    if kafka_home:
        facts["Kafka"] = ", ".join(sorted(jar.stem for jar in kafka_home.glob("libs/kafka_*.jar")))
    return facts
