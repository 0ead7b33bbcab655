//! The words in which the log tells what the controller has changed.

use std::fmt::{self, Write};

use crate::metadata::{Image, Partition, QuotaKind, Record};
use crate::types::NodeId;

#[derive(Debug)]
pub struct Note {
    /// The partition that has changed, and how. `text` is then the reason.
    change: Option<String>,
    text: String,
}

impl Note {
    pub(super) fn event(text: String) -> Self {
        Self { change: None, text }
    }

    pub(super) fn of_partition(topic: &str, index: i32, before: &Partition, after: &Partition, reason: String) -> Self {
        Self { change: Some(format!("{topic}-{index}: {}", differences(before, after))), text: reason }
    }

    /// For the records that say by themselves what has happened.
    pub(super) fn of_record(before: &Image, record: &Record) -> Option<Self> {
        describe(before, record).map(Self::event)
    }

    pub(super) fn attribute_to(&mut self, principal: &str) {
        _ = write!(self.text, " (asked by {principal:?})");
    }

    /// `None` unless it is about a partition.
    pub(super) fn reason(&self) -> Option<&str> {
        self.change.as_ref().map(|_| &*self.text)
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.change {
            Some(change) => write!(f, "{change}because {}", self.text),
            None => f.write_str(&self.text),
        }
    }
}

/// Such as `leader 1 -> 2, leader epoch 4, ISR [1, 2] -> [2], `.
fn differences(before: &Partition, after: &Partition) -> String {
    let mut text = String::new();
    if before.leader != after.leader {
        let name = |leader: Option<NodeId>| leader.map_or("none".to_owned(), |node| node.0.to_string());
        _ = write!(text, "leader {} -> {}, ", name(before.leader), name(after.leader));
    }
    if before.leader_epoch != after.leader_epoch {
        _ = write!(text, "leader epoch {}, ", after.leader_epoch.0);
    }
    let numbers = |nodes: &[NodeId]| nodes.iter().map(|node| node.0).collect::<Vec<_>>();
    for (name, before, after) in [
        ("replicas", &before.replicas[..], &after.replicas[..]),
        ("ISR", &before.isr, &after.isr),
        ("eligible", &before.eligible, &after.eligible),
        ("last eligible", &before.last_eligible, &after.last_eligible),
        ("last known", before.last_known.as_slice(), after.last_known.as_slice()),
        ("offline", &before.offline, &after.offline),
        ("target", target(before), target(after)),
    ] {
        if before != after {
            _ = write!(text, "{name} {:?} -> {:?}, ", numbers(before), numbers(after));
        }
    }
    text
}

fn target(partition: &Partition) -> &[NodeId] {
    partition.moving.as_ref().map_or(&[], |moving| &moving.to)
}

fn describe(before: &Image, record: &Record) -> Option<String> {
    let name = |id| before.topic(id).map_or("", |topic| &topic.name);
    Some(match record {
        Record::TopicCreated { id, name, partitions, .. } => {
            format!("created topic {name} id={id} partitions={}", partitions.len())
        }
        Record::PartitionsAdded { topic, partitions } => {
            format!("added {} partitions to {}", partitions.len(), name(*topic))
        }
        Record::TopicConfigured { id, overrides } => format!("topic {} now has the settings {overrides:?}", name(*id)),
        Record::TopicDeleted { id } => format!("deleted topic {} id={id}", name(*id)),
        Record::BrokerConfigured { node: None, overrides } => {
            format!("all brokers now have the settings {overrides:?}")
        }
        Record::BrokerConfigured { node: Some(node), overrides } => {
            format!("broker {} now has the settings {overrides:?}", node.0)
        }
        Record::CommonSettingsPublished { node, settings } => {
            let who = node.map_or("the active controller".to_owned(), |node| format!("broker {}", node.0));
            format!("{who} has {settings:?} in its file; of each, the safest on any node holds")
        }
        Record::QuotasSet { entity, limits } => {
            let set =
                Vec::from_iter(QuotaKind::ALL.into_iter().filter_map(|kind| Some((kind.key(), limits.get(kind)?))));
            format!("user {:?} with client id {:?} now has the quotas {set:?}", entity.user, entity.client)
        }
        Record::ControllerChanged { node, controller: Some(it) } => {
            format!("controller {} is at {}, as {:?}", node.0, it.address, it.role)
        }
        Record::CredentialsSet { user, credentials } => {
            let mechanisms = Vec::from_iter(credentials.keys().map(|mechanism| mechanism.name()));
            format!("user {user:?} now has credentials for {mechanisms:?}")
        }
        Record::GroupConfigured { group, overrides } => format!("group {group:?} now has the settings {overrides:?}"),
        Record::LevelFinalized { level } => format!("finalized {level}"),
        Record::AclAdded { acl } => format!("added the ACL {acl}"),
        Record::AclRemoved { acl } => format!("removed the ACL {acl}"),
        _ => return None,
    })
}
