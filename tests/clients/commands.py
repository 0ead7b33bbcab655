"""Runs the bobbin command line."""

import json
import subprocess

from cluster import BOBBIN

FAILURE, USAGE, NO, UNREACHABLE = 1, 2, 3, 4


def command(cluster, *args):
    """Without a cluster, the command gets no --bootstrap-server."""
    return [BOBBIN, *map(str, args), *(["--bootstrap-server", cluster.bootstrap] if cluster else [])]


def run(cluster, *args, code=0, stdin=b""):
    done = subprocess.run(command(cluster, *args), input=stdin, capture_output=True, timeout=90, check=False)
    done.out, done.err = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
    assert done.returncode == code, done.out + done.err
    return done


def ask(cluster, *args, **options):
    return json.loads(run(cluster, *args, "--json", **options).out)


def ask_lines(cluster, *args, **options):
    return [json.loads(line) for line in run(cluster, *args, "--json", **options).stdout.splitlines()]


def column(rows, *names):
    return [row[names[0]] if len(names) == 1 else tuple(row[name] for name in names) for row in rows]


def settings(cluster, *owner):
    return dict(column(ask(cluster, "config", "get", *owner), "key", "value"))
