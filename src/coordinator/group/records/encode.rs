//! Writes each record in the version that Kafka 4.3 writes.

use super::*;
use crate::coordinator::batches::Encode;
use crate::coordinator::fields::Writer;

#[derive(Clone, Copy)]
pub struct Keyed<'a> {
    pub group: &'a str,
    pub record: &'a Record<'a>,
}

impl Encode for Keyed<'_> {
    fn put_key(&self, out: &mut Vec<u8>) {
        let (kind, name, partition) = match self.record {
            Record::Offset(topic, partition, _) => (OFFSET, Some(*topic), Some(*partition)),
            Record::Classic(_) => (CLASSIC, None, None),
            Record::Epoch(_) => (EPOCH, None, None),
            Record::Profile(member, _) => (PROFILE, Some(&**member), None),
            Record::TargetEpoch(_) => (TARGET_EPOCH, None, None),
            Record::Target(member, _) => (TARGET, Some(&**member), None),
            Record::Current(member, _) => (CURRENT, Some(&**member), None),
            Record::Pattern(pattern, _) => (PATTERN, Some(&**pattern), None),
        };
        let mut w = Writer::new(out, kind, false);
        w.text(self.group);
        if let Some(name) = name {
            w.text(name);
        }
        if let Some(partition) = partition {
            w.i32(partition);
        }
    }

    fn put_value(&self, out: &mut Vec<u8>) {
        let flexible = |out| Writer::new(out, 0, true);
        match self.record {
            Record::Offset(_, _, Some(committed)) => offset(out, committed),
            Record::Classic(Some(value)) => generation(&mut Writer::new(out, 3, false), value),
            Record::Epoch(Some(epoch)) => {
                flexible(out).i32(epoch.number).end_tagged(|w| w.i64(epoch.topics_hash));
            }
            Record::Profile(_, Some(value)) => profile(&mut flexible(out), value),
            Record::TargetEpoch(Some(epoch)) => {
                flexible(out).i32(*epoch).end();
            }
            Record::Target(_, Some(target)) => {
                flexible(out)
                    .array(&**target, |w, (&topic, indexes)| w.id(topic).array(indexes, |w, &i| w.i32(i)).end())
                    .end();
            }
            Record::Current(_, Some(value)) => current(&mut flexible(out), value),
            Record::Pattern(_, Some(matches)) => {
                let metadata_version = 0;
                let mut w = flexible(out);
                w.array(&*matches.topics, |w, name| w.text(name)).i64(metadata_version).i64(matches.found_ms).end();
            }
            _ => {}
        }
    }
}

fn offset(out: &mut Vec<u8>, value: &Committed) {
    let Committed { offset, leader_epoch, ref metadata, committed_ms, expires_ms, topic } = *value;
    let mut w = Writer::new(out, 4, true);
    w.i64(offset).i32(leader_epoch).text(metadata).i64(committed_ms);
    w.tags(1 + u8::from(expires_ms.is_some())).tag(0, |w| w.id(topic));
    if let Some(expires_ms) = expires_ms {
        w.tag(EXPIRY_TAG, |w| w.i64(expires_ms));
    }
}

fn generation(w: &mut Writer, value: &Generation) {
    w.text(&value.protocol_type).i32(value.number);
    w.nullable_text(value.protocol.as_deref()).nullable_text(value.leader.as_deref()).i64(value.changed_ms);
    w.array(&value.members, |w, member| {
        w.text(&member.id).nullable_text(member.instance.as_deref()).text(&member.client.id).text(&member.client.host);
        w.i32(member.rebalance_timeout_ms).i32(member.session_timeout_ms);
        w.blob(&member.subscription).blob(&member.assignment)
    });
}

fn profile(w: &mut Writer, value: &Profile) {
    w.nullable_text(value.instance.as_deref()).nullable_text(value.rack.as_deref());
    w.text(&value.client.id).text(&value.client.host);
    w.array(&*value.topics, |w, name| w.text(name)).nullable_text(value.pattern.as_deref());
    w.i32(value.rebalance_timeout_ms).nullable_text(value.assignor.as_deref());
    match &value.classic {
        None => w.end(),
        Some(params) => w.end_tagged(|w| {
            let is_present = 1;
            w.i8(is_present).i32(params.session_timeout_ms);
            w.array(&params.protocols, |w, (name, metadata)| w.text(name).blob(metadata).end()).end()
        }),
    };
}

fn current(w: &mut Writer, value: &Current) {
    w.i32(value.epoch).i32(value.previous_epoch).i8(value.progress as i8);
    for held in [&value.assigned, &value.revoking] {
        w.array(&by_topic(held.keys()), |w, (&topic, indexes)| {
            w.id(topic).array(indexes, |w, &index| w.i32(index));
            w.end_tagged(|w| w.array(indexes, |w, &index| w.i32(held[&PartitionId { topic, index }])))
        });
    }
    w.end();
}
