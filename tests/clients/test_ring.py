"""How a shard waits: in one ring, and also on a kernel that lacks the newer features."""

import contextlib
from pathlib import Path

import pytest

from clients import create_topic, numbered, read, send
from launching import preload
from wire import Connection

pytestmark = pytest.mark.beyond

# It refuses what Linux 5.8 does not know.
OLD_KERNEL = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/io_uring.h>
#include <stdio.h>
#include <sys/syscall.h>
long syscall(long number, long a, long b, long c, long d, long e, long f) {
    static long (*real)(long, long, long, long, long, long, long);
    if (!real) real = dlsym(RTLD_NEXT, "syscall");
    struct io_uring_params *params = (void *)b;
    if ((number == SYS_io_uring_setup && params->flags > 63) || (number == SYS_io_uring_enter && (unsigned)d > 3)) {
        fputs("refused by the old kernel\n", stderr);
        errno = EINVAL;
        return -1;
    }
    long result = real(number, a, b, c, d, e, f);
    if (number == SYS_io_uring_setup) params->features &= 63;
    return result;
}
"""


def test_a_cluster_works_on_a_ring_without_the_newer_features(new_cluster, tmp_path, monkeypatch):
    preload(OLD_KERNEL, tmp_path, monkeypatch)
    cluster = new_cluster(3).start()
    topic, values = create_topic(cluster, replicas=3), numbered(2000, size=4000)
    send(cluster, topic, values)
    cluster[1].stop()
    cluster[1].start()
    assert [message.value() for message in read(cluster, topic, len(values))] == values
    assert all("refused by the old kernel" in node.output() for node in cluster.live())


def test_connections_are_in_no_epoll_set(new_cluster):
    node = new_cluster().start()[1]

    def watched():
        count = 0
        for file in Path(f"/proc/{node.process.pid}/fdinfo").iterdir():
            with contextlib.suppress(FileNotFoundError):
                count += file.read_text().count("tfd:")
        return count

    before = watched()
    with contextlib.ExitStack() as stack:
        for connection in [stack.enter_context(Connection(node.port)) for _ in range(20)]:
            assert connection.call("ApiVersions", 0).error_code == 0
        assert 0 < before >= watched()
