"""Builds a filter from a Docker seccomp profile with libseccomp, as a container runtime does."""

import ctypes
import errno
import json
import resource
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cluster import Node
from launching import launch

RULES = json.loads((Path(__file__).parents[2] / "tuning/docker/seccomp.json").read_text())["syscalls"]
ALLOW, FAIL, KILL = 0x7FFF0000, 0x50000, 0x80000000
OPERATORS = {"SCMP_CMP_EQ": 4, "SCMP_CMP_MASKED_EQ": 7}
UNKNOWN_CALL = -1


class Comparison(ctypes.Structure):
    _fields_ = [("index", ctypes.c_uint), ("op", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64)]


def strict_filter(rules: list[dict[str, Any]]) -> Callable[[], None]:
    """A `preexec_fn` that kills where the profile only refuses, so that a refusal which is ignored shows too."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ctypes.c_uint32(KILL)))

    def add(action: int, name: str, args: list[dict[str, Any]]) -> None:
        number = library.seccomp_syscall_resolve_name(name.encode())
        assert number != UNKNOWN_CALL, f"{name} is no system call"
        tests = [Comparison(arg["index"], OPERATORS[arg["op"]], arg["value"], arg.get("valueTwo", 0)) for arg in args]
        array = (Comparison * len(tests))(*tests)
        assert library.seccomp_rule_add_array(context, ctypes.c_uint32(action), number, len(tests), array) == 0, name

    for rule in rules:
        assert rule["action"] == "SCMP_ACT_ALLOW"
        for name in rule["names"]:
            add(ALLOW, name, rule.get("args", []))
    add(FAIL | errno.ENOSYS, "clone3", [])  # The one refusal that the profile means to happen.

    def load() -> None:
        assert library.seccomp_load(context) == 0

    return load


def launch_confined(node: Node, rules: list[dict[str, Any]]) -> None:
    load = strict_filter(rules)

    def confine() -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        load()

    node.properties["admin.listener"] = "127.0.0.1:0"
    launch(node, preexec_fn=confine)
