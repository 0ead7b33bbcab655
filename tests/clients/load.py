"""A producer that keeps writing while a test does something else."""

import threading
from contextlib import contextmanager

from clients import producer, read_log
from cluster import eventually


@contextmanager
def steady_writes(cluster, topic, partitions=1):
    """No write may fail, and afterwards each partition ends with all of its records, once and in order."""
    client, errors, sent, stop = producer(cluster, enable_idempotence=True), [], [], threading.Event()

    def write():
        while not stop.is_set() or not sent:
            sent.append(b"steady %d" % len(sent))
            for partition in range(partitions):
                client.produce(topic, sent[-1], partition=partition, on_delivery=lambda e, _: e and errors.append(e))
            client.poll(0)
            stop.wait(0.005)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        stop.set()
        writer.join()
    assert client.flush(60) == 0 and not errors, errors[:1]
    for partition in range(partitions):
        eventually(lambda p=partition: [r.value for r in read_log(cluster, topic, p)][-len(sent) :] == sent)
