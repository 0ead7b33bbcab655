//! The controller decides changes to the cluster as records. The quorum commits them, and replay applies them.

mod brokers;
mod placement;
pub mod quorum;
mod settings;
#[cfg(test)]
mod tests;
mod topics;

use std::ops::Range;
use std::sync::Arc;

pub use self::settings::Configure;
pub use self::topics::{MorePartitions, NewTopic, TopicRef, check_topic_name};
use crate::config::BrokerConfig;
use crate::metadata::{Broker, Image, Record, Topic};
use crate::types::{ErrorCode, Id, PartitionId};

const PRODUCER_ID_BLOCK: i64 = 1000;

#[derive(Debug)]
pub enum Command {
    Register(Broker),
    MarkOffline(PartitionId),
    CreateTopic(NewTopic),
    AddPartitions(MorePartitions),
    ConfigureTopic(Configure),
    ConfigureGroup(Configure),
    DeleteTopic(TopicRef),
    TakeProducerIds,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Created { id: Id },
    Deleted(Arc<Topic>),
    ProducerIds(Range<i64>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub code: ErrorCode,
    pub message: String,
}

impl Rejection {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn unknown_topic() -> Self {
        Self::new(ErrorCode::UnknownTopicOrPartition, "No topic has this name.")
    }
}

/// The outcome may be told only once the records are committed.
#[derive(Debug)]
pub struct Decision {
    pub records: Vec<Record>,
    pub outcome: Outcome,
}

pub fn decide(
    image: &Image,
    config: &BrokerConfig,
    command: Command,
    random: impl FnMut() -> u64,
) -> Result<Decision, Rejection> {
    match command {
        Command::Register(broker) => Ok(brokers::register(image, broker)),
        Command::MarkOffline(id) => Ok(brokers::mark_offline(image, id)),
        Command::CreateTopic(topic) => topics::create(image, config, topic, Id::generate(random)),
        Command::AddPartitions(more) => topics::add_partitions(image, more),
        Command::ConfigureTopic(change) => settings::configure_topic(image, config, change),
        Command::ConfigureGroup(change) => settings::configure_group(image, config, change),
        Command::DeleteTopic(topic) => topics::delete(image, &topic),
        Command::TakeProducerIds => {
            let ids = image.next_producer_id..image.next_producer_id + PRODUCER_ID_BLOCK;
            Ok(Decision {
                records: vec![Record::ProducerIdsTaken { next: ids.end }],
                outcome: Outcome::ProducerIds(ids),
            })
        }
    }
}
