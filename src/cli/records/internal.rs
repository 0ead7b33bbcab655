//! The records of the brokers' own topics, made readable.

use serde_json::{Value, json};

use crate::client::records::Record;
use crate::coordinator::group::records::{self as stored, Generation, Record as Change, by_topic};
use crate::coordinator::group::{OFFSETS_TOPIC, assignor::Assignment};
use crate::coordinator::transaction::{self, TRANSACTIONS_TOPIC};

#[derive(Clone, Copy)]
pub enum Decoder {
    Groups,
    Transactions,
}

impl Decoder {
    pub fn of_topic(topic: &str) -> Option<Self> {
        match topic {
            OFFSETS_TOPIC => Some(Self::Groups),
            TRANSACTIONS_TOPIC => Some(Self::Transactions),
            _ => None,
        }
    }

    /// The key and the value, which is null for a tombstone.
    pub fn decode(self, record: &Record) -> Option<(Value, Value)> {
        let (key, value) = (record.key.as_deref()?, record.value.as_deref());
        match self {
            Self::Groups => stored::decode(key, value)?.map(|(group, change)| group_change(group, change)),
            Self::Transactions => transaction::decode(key, value)?.map(|(id, state)| {
                (json!({"type": "transaction", "transactional_id": id}), state.map(transaction_state).into())
            }),
        }
    }
}

fn group_change(group: &str, change: Change) -> (Value, Value) {
    let of_member = |kind: &str, member: &str| json!({"type": kind, "member": member});
    let (mut key, value) = match change {
        Change::Offset(topic, partition, committed) => (
            json!({"type": "offset", "topic": topic, "partition": partition}),
            committed.map(|c| {
                json!({
                    "offset": c.offset, "leader_epoch": c.leader_epoch, "metadata": c.metadata,
                    "commit_timestamp": c.committed_ms, "expire_timestamp": c.expires_ms,
                })
            }),
        ),
        Change::Classic(generation) => (json!({"type": "classic_group"}), generation.as_deref().map(classic_group)),
        Change::Epoch(epoch) => (json!({"type": "group_epoch"}), epoch.map(|epoch| json!({"epoch": epoch.number}))),
        Change::TargetEpoch(epoch) => (json!({"type": "target_epoch"}), epoch.map(|epoch| json!({"epoch": epoch}))),
        Change::Profile(member, profile) => (
            of_member("member", &member),
            profile.map(|p| {
                json!({
                    "instance": p.instance.as_deref(), "rack": p.rack.as_deref(), "client_id": *p.client.id,
                    "host": *p.client.host, "topics": Value::from_iter(p.topics.iter().map(|topic| &**topic)),
                    "pattern": p.pattern.as_deref(), "assignor": p.assignor.as_deref(),
                })
            }),
        ),
        Change::Target(member, target) => (of_member("target_assignment", &member), target.as_deref().map(assignment)),
        Change::Current(member, current) => (
            of_member("current_assignment", &member),
            current.map(|current| {
                let [assigned, revoking] = [current.assigned, current.revoking].map(|held| by_topic(held.keys()));
                json!({"epoch": current.epoch, "assigned": assignment(&assigned), "revoking": assignment(&revoking)})
            }),
        ),
        Change::Pattern(pattern, matches) => (
            json!({"type": "pattern", "pattern": *pattern}),
            matches.map(|matches| json!({"topics": Value::from_iter(matches.topics.iter().map(|topic| &**topic))})),
        ),
    };
    key["group"] = group.into();
    (key, value.into())
}

fn classic_group(generation: &Generation) -> Value {
    let members = generation.members.iter().map(|m| {
        json!({"member": *m.id, "instance": m.instance.as_deref(), "client_id": *m.client.id, "host": *m.client.host})
    });
    json!({
        "protocol_type": *generation.protocol_type, "generation": generation.number,
        "protocol": generation.protocol.as_deref(), "leader": generation.leader.as_deref(),
        "members": Value::from_iter(members),
    })
}

/// By topic id, which is all that the record holds.
fn assignment(assignment: &Assignment) -> Value {
    assignment.iter().map(|(topic, indexes)| (topic.to_string(), json!(indexes))).collect()
}

fn transaction_state(state: transaction::State) -> Value {
    let partitions: Value = state.partitions.iter().map(|(topic, indexes)| (&**topic, json!(indexes))).collect();
    json!({
        "producer_id": state.producer.id, "producer_epoch": state.producer.epoch, "state": state.phase.name(),
        "timeout_ms": state.timeout_ms, "partitions": partitions, "start_timestamp": state.started_ms,
        "update_timestamp": state.updated_ms,
    })
}
