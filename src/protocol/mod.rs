//! Kafka's bytes, on top of kafka-protocol.
