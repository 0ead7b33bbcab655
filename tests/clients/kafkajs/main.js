// Lets pytest drive kafkajs. Each line of input is a request in JSON and gets one line in answer: see ../driven.py.
const readline = require("node:readline");
const { AssignerProtocol, CompressionTypes, ConfigResourceTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const kafka = new Kafka({
  brokers: process.argv[2].split(","),
  connectionTimeout: 30000,
  retry: { retries: 30, initialRetryTime: 50, maxRetryTime: 1000 },
  logLevel: logLevel.WARN,
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
});
const admin = kafka.admin();
const producers = new Map();
const member = { consumer: null, partitions: [], records: [] };

async function producer(transactionalId) {
  if (!producers.has(transactionalId)) {
    const createPartitioner = Partitioners.DefaultPartitioner;
    const made = kafka.producer({ idempotent: true, maxInFlightRequests: 1, transactionalId, createPartitioner });
    await made.connect();
    producers.set(transactionalId, made);
  }
  return producers.get(transactionalId);
}

const message = ({ partition, key, value, header, timestamp }) => ({
  partition,
  key,
  value,
  timestamp,
  headers: { note: header },
});
const numbered = (offsets) => offsets.map((offset, partition) => ({ partition, offset: String(offset) }));
const inOrder = (partitions) => partitions.sort((a, b) => a.partition - b.partition).map((p) => Number(p.offset));
const entries = (config) => Object.entries(config).map(([name, value]) => ({ name, value }));
const resource = (name) => ({ type: ConfigResourceTypes.TOPIC, name });

// Each of these has nothing to tell but its failure.
const commands = {
  async produce({ topic, codec, records }) {
    const compression = { gzip: CompressionTypes.GZIP }[codec];
    await (await producer()).send({ topic, compression, messages: records.map(message) });
  },

  async transact({ id, topic, records, group, offsets, commit }) {
    const transaction = await (await producer(id)).transaction();
    await transaction.send({ topic, messages: records.map(message) });
    await transaction.sendOffsets({ consumerGroupId: group, topics: [{ topic, partitions: numbered(offsets) }] });
    await (commit ? transaction.commit() : transaction.abort());
  },

  async join({ group, topic }) {
    const consumer = kafka.consumer({ groupId: group, heartbeatInterval: 200, maxWaitTimeInMs: 200 });
    member.consumer = consumer;
    consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
      member.partitions = payload.memberAssignment[topic] ?? [];
    });
    await consumer.connect();
    await consumer.subscribe({ topic, fromBeginning: true });
    await consumer.run({
      eachMessage: async ({ partition, message: { offset, value } }) => {
        member.records.push({ partition, offset: Number(offset), value: String(value) });
      },
    });
  },

  leave: () => member.consumer.disconnect(),

  create_topic: ({ topic, partitions, replicas, config }) =>
    admin.createTopics({
      topics: [{ topic, numPartitions: partitions, replicationFactor: replicas, configEntries: entries(config) }],
      // Its wait gives up on UNKNOWN_TOPIC_OR_PARTITION, which any broker may say of a topic this new.
      waitForLeaders: false,
      timeout: 30000,
    }),
  delete_topic: ({ topic }) => admin.deleteTopics({ topics: [topic], timeout: 30000 }),
  grow_topic: ({ topic, partitions }) =>
    admin.createPartitions({ topicPartitions: [{ topic, count: partitions }], timeout: 30000 }),
  set_config: ({ topic, config }) =>
    admin.alterConfigs({ resources: [{ ...resource(topic), configEntries: entries(config) }] }),
  delete_records: ({ topic, offsets }) => admin.deleteTopicRecords({ topic, partitions: numbered(offsets) }),
  set_offsets: ({ group, topic, offsets }) => admin.setOffsets({ groupId: group, topic, partitions: numbered(offsets) }),
  delete_group: ({ group }) => admin.deleteGroups([group]),
};

const queries = {
  consumed: () => ({ partitions: member.partitions, records: member.records }),
  topics: () => admin.listTopics(),
  groups: async () => (await admin.listGroups()).groups.map((group) => group.groupId),
  offsets: async ({ group, topic }) =>
    inOrder((await admin.fetchOffsets({ groupId: group, topics: [topic] }))[0].partitions),
  offsets_at: async ({ topic, timestamp }) => inOrder(await admin.fetchTopicOffsetsByTimestamp(topic, timestamp)),

  async replicas({ topic }) {
    const { partitions } = (await admin.fetchTopicMetadata({ topics: [topic] })).topics[0];
    return partitions.sort((a, b) => a.partitionId - b.partitionId).map((partition) => partition.replicas);
  },

  async config({ topic }) {
    const { resources } = await admin.describeConfigs({ resources: [resource(topic)], includeSynonyms: true });
    return Object.fromEntries(resources[0].configEntries.map((entry) => [entry.configName, entry.configValue]));
  },

  async describe_group({ group, topic }) {
    const { state, members } = (await admin.describeGroups([group])).groups[0];
    const assigned = (m) => AssignerProtocol.MemberAssignment.decode(m.memberAssignment)?.assignment[topic] ?? [];
    return { state, members: members.map(assigned) };
  },
};

// kafkajs wraps the broker's error in several ways.
function errorCode(error) {
  if (!error) return undefined;
  if (Number.isInteger(error.code)) return error.code;
  return errorCode(error.cause ?? error.errors?.[0] ?? error.groups?.[0]?.error);
}

async function answer(request) {
  try {
    if (request.op in queries) return { result: await queries[request.op](request) };
    await commands[request.op](request);
    return { result: null };
  } catch (error) {
    return { error: error.stack, code: errorCode(error) ?? null };
  }
}

async function main() {
  await admin.connect();
  for await (const line of readline.createInterface({ input: process.stdin })) {
    console.log(JSON.stringify(await answer(JSON.parse(line))));
  }
  process.exit(0);
}

main();
