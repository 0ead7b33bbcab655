# A driver file for the OpenMessaging Benchmark, whose Kafka driver serves for bobbin. See ../README.md.
name: bobbin
driverClass: io.openmessaging.benchmark.driver.kafka.KafkaBenchmarkDriver

# For a single node, set this and min.insync.replicas to 1.
replicationFactor: 3

# Each acknowledged write is synced, so this compares with Kafka under flush.messages=1.
# To compare with Kafka's defaults, add the line ack.durability=memory.
topicConfig: |
  min.insync.replicas=2

commonConfig: |
  bootstrap.servers=localhost:9092

producerConfig: |
  acks=all
  enable.idempotence=true
  max.in.flight.requests.per.connection=5
  batch.size=262144
  linger.ms=1

# With enable.auto.commit=false, the driver commits after every poll instead.
consumerConfig: |
  auto.offset.reset=earliest
  enable.auto.commit=true
  max.partition.fetch.bytes=8388608
