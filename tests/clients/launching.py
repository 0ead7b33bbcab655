"""Starts a node in an unusual way, or to see it refuse."""

import resource
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from cluster import BOBBIN, CLUSTER_ID, SHARDS, Node
from launcher import as_overrides


def launch(node: Node, wrapper: Sequence[str | Path] = (), **options: Any) -> None:
    """Like `node.launch`, with the settings as overrides and any options of Popen."""
    own = {"cluster.id": CLUSTER_ID, "shard.count": SHARDS}
    spawn(node, own | node.properties, wrapper, **options)


def spawn(node: Node, settings: Mapping[str, object], wrapper: Sequence[str | Path] = (), **options: Any) -> None:
    node.spawn([*wrapper, BOBBIN, "serve", *as_overrides(settings)], empties_log=True, **options)


def preload(source: str, home: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Puts these C functions in place of the system's, for all processes that the test starts from now on."""
    library = home / "preloaded.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    monkeypatch.setenv("LD_PRELOAD", str(library))


def limited(kind: int, limit: int) -> Callable[[], None]:
    return lambda: resource.setrlimit(kind, (limit, limit))


def refusal(node: Node) -> str:
    """The last line of a node that declines to start."""
    node.launch()
    return _output_at_failure(node).splitlines()[-1]


def whole_refusal(node: Node, **options: Any) -> str:
    """All that it says in this start alone, with the options of `launch`."""
    launch(node, **options)
    return _output_at_failure(node)


def _output_at_failure(node: Node) -> str:
    assert node.wait(30) == 1, node.output()
    return node.output()
