"""A transactional producer that speaks the protocol request by request."""

from clients import coordinator, leader, unique
from cluster import eventually
from wire import Connection, batch

TRANSACTIONAL = 0x10
OLD_PRODUCE, ADDING_PRODUCE = 9, 12


class Writer:
    """A transactional producer of one partition, in the newer protocol unless told otherwise."""

    def __init__(self, cluster, topic, name=None, timeout_ms=120000):
        self.cluster, self.topic, self.name, self.sequence = cluster, topic, name or unique("tx"), 0
        me = self.ask("InitProducerId", 1, transaction_timeout_ms=timeout_ms)
        self.id, self.epoch = me.producer_id, me.producer_epoch

    def ask(self, api, version, **fields):
        def answered():
            with Connection(coordinator(self.cluster, self.name, 1).port) as c:
                reply = c.call(api, version, transactional_id=self.name, **fields)
            return reply.error_code == 0 and reply

        return eventually(answered)

    def next_batch(self, **options):
        self.sequence += 1
        return batch([b"v"], producer=(self.id, self.epoch, self.sequence - 1), attributes=TRANSACTIONAL, **options)

    def send(self, records, version=ADDING_PRODUCE):
        with Connection(leader(self.cluster, self.topic).port) as c:
            return c.produce(self.topic, records, version=version, transactional_id=self.name).error_code

    def write(self, **options):
        assert self.send(self.next_batch(**options)) == 0
        return self

    def end(self, commits):
        reply = self.ask("EndTxn", 5, producer_id=self.id, producer_epoch=self.epoch, committed=commits)
        self.epoch, self.sequence = reply.producer_epoch, 0
        eventually(lambda: self.state().current_txn_start_offset == -1)

    def state(self, node=None):
        return producers(node or leader(self.cluster, self.topic), self.topic)[self.id]


def describe(node, topic, partitions):
    with Connection(node.port) as c:
        reply = c.call("DescribeProducers", 0, topics=[{"name": topic, "partition_indexes": partitions}])
    return reply.topics[0].partitions


def producers(node, topic):
    return {state.producer_id: state for state in describe(node, topic, [0])[0].active_producers}
