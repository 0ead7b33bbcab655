//! The topics that the cluster keeps for itself. They start as wide as the cluster is, and widen as it does.

use std::collections::BTreeMap;

use super::NewTopic;
use super::draft::Draft;
use super::placement::Planner;
use crate::config::BrokerConfig;
use crate::metadata::Topic;

/// Each as the settings describe it.
fn internal_topics(config: &BrokerConfig) -> [NewTopic; 2] {
    let (groups, own) = (&config.groups, &config.transactions);
    let offsets =
        compacted(Topic::OFFSETS, groups.topic_partitions, groups.topic_replication_factor, groups.topic_segment_bytes);
    let mut transactions =
        compacted(Topic::TRANSACTIONS, own.topic_partitions, own.topic_replication_factor, own.topic_segment_bytes);
    // A leader that lacked a decision could abort what others have committed.
    transactions.overrides.insert("unclean.leader.election.enable".into(), "false".into());
    transactions.overrides.insert("min.insync.replicas".into(), own.topic_min_isr.to_string());
    [offsets, transactions]
}

fn compacted(name: &str, partitions: i32, replication_factor: i16, segment_bytes: impl ToString) -> NewTopic {
    let segment_bytes = segment_bytes.to_string();
    let overrides =
        [("cleanup.policy", "compact"), ("compression.type", "producer"), ("segment.bytes", &segment_bytes)];
    let overrides = BTreeMap::from(overrides.map(|(key, value)| (key.to_owned(), value.to_owned())));
    NewTopic { name: name.to_owned(), partitions, replication_factor, overrides, ..NewTopic::default() }
}

pub fn internal_topic(config: &BrokerConfig, name: &str) -> Option<NewTopic> {
    internal_topics(config).into_iter().find(|topic| topic.name == name)
}

/// More replicas can raise the least ISR that commits, so writes may wait for the new ones: only active brokers are
/// added. A partition without a leader is left as it is, or an unclean election could choose an empty newcomer.
pub fn widen(draft: &mut Draft) {
    let image = draft.image.clone();
    for wanted in internal_topics(draft.config) {
        let Some(topic) = image.topic_named(&wanted.name) else { continue };
        let factor = usize::try_from(wanted.replication_factor).unwrap_or(0);
        let mut planner = Planner::new(&image, Some(topic));
        for (id, partition) in topic.partitions_with_ids() {
            let is_settled =
                partition.moving.is_none() && partition.replicas.iter().all(|node| image.brokers.contains_key(node));
            if partition.leader.is_some() && is_settled && partition.replicas.len() < factor {
                let replicas = planner.widen(&partition.replicas, factor, topic.partitions.len());
                let reason = format_args!("the topic is set to have {factor} replicas");
                draft.change(id, reason, |builder| builder.partition.replicas = replicas);
            }
        }
    }
}
