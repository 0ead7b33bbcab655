"""Reads a node's admin listener."""

import re
import urllib.error
import urllib.request


def get(node, path):
    address = re.findall(r"the admin listener is on ([0-9.:]+)", node.output())[-1]
    try:
        with urllib.request.urlopen(f"http://{address}{path}", timeout=20) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def metrics(node):
    """Each series by its text without the prefix, such as `requests_total{api="Fetch"}`."""
    status, text = get(node, "/metrics")
    assert status == 200, text
    samples = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    return {series.removeprefix("bobbin_"): float(value) for series, value in samples}
