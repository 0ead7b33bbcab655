//! Lays out a response from what a fetch has read and what its subscription remembers.

use anyhow::Result;
use kafka_protocol::messages::fetch_response::{AbortedTransaction, EpochEndOffset, LeaderIdAndEpoch, NodeEndpoint};
use kafka_protocol::messages::{BrokerId, ProducerId};

use super::subscription::{Entry, Reading, Subscription};
use crate::api::convert::text;
use crate::api::hints::{Hints, deserves_hint};
use crate::metadata::Image;
use crate::protocol::cursor::TopicKey;
use crate::protocol::output::{FetchWriter, PartitionBody, PartitionHead};
use crate::shard::{Fetched, Redirect, Slot};
use crate::storage::Aborted;
use crate::types::{ErrorCode, Id, Offset};

pub struct Response<'a> {
    pub subscription: &'a Subscription,
    /// The partitions to list. Those without a reading are quiet.
    pub listed: &'a [Slot],
    /// In the same order.
    pub readings: Vec<Reading>,
    pub lists_aborted: bool,
    /// Given if the client is to be told who leads instead.
    pub cluster: Option<&'a Image>,
    pub listener: &'a str,
}

impl Response<'_> {
    pub fn write(self, writer: &mut FetchWriter) -> Result<Vec<NodeEndpoint>> {
        let entry = |slot| self.subscription.entry(slot);
        let topics = || self.listed.chunk_by(|&one, &next| entry(one).topic == entry(next).topic);
        let (mut readings, mut hints) = (self.readings.into_iter().peekable(), self.cluster.map(Hints::new));
        writer.topics(topics().count());
        for slots in topics() {
            writer.topic(entry(slots[0]).topic.key(), slots.len())?;
            for &slot in slots {
                let entry = entry(slot);
                if readings.peek().is_none_or(|reading| reading.slot != slot) {
                    writer.empty_partition(head(entry, 0), self.lists_aborted);
                    continue;
                }
                match readings.next().expect("it has been peeked at").result {
                    Ok(fetched) => writer.partition(head(entry, 0), body(fetched))?,
                    Err(code) => writer.partition(head(entry, code.code()), refusal(entry, code, hints.as_mut()))?,
                }
            }
            writer.end_topic();
        }
        let named = hints.into_iter().flat_map(|hints| hints.addresses(self.listener));
        Ok(Vec::from_iter(named.map(|(broker, endpoint)| {
            let node = NodeEndpoint::default().with_node_id(BrokerId(broker.id.0));
            node.with_rack(broker.rack.as_deref().map(text))
                .with_host(text(&endpoint.host))
                .with_port(endpoint.port.into())
        })))
    }
}

fn head(entry: &Entry, error: i16) -> PartitionHead {
    let [Offset(high_watermark), Offset(last_stable), Offset(log_start)] = entry.told.unwrap_or([Offset(-1); 3]);
    PartitionHead { index: entry.index, error, high_watermark, last_stable, log_start }
}

fn body(Fetched { records, aborted, redirect, .. }: Fetched) -> PartitionBody {
    let aborted = aborted.map(|aborted| aborted.iter().map(listed).collect());
    let mut body = PartitionBody { aborted, records: records.into_pieces(), ..PartitionBody::default() };
    match redirect {
        Some(Redirect::Replica(node)) => body.preferred_replica = Some(node.0),
        Some(Redirect::Diverged(end)) => {
            let epoch = EpochEndOffset::default().with_epoch(end.epoch.map_or(-1, |epoch| epoch.0));
            body.diverging_epoch = Some(epoch.with_end_offset(end.offset.0));
        }
        None => {}
    }
    body
}

fn listed(aborted: &Aborted) -> AbortedTransaction {
    AbortedTransaction::default().with_producer_id(ProducerId(aborted.producer_id)).with_first_offset(aborted.first.0)
}

fn refusal(entry: &Entry, code: ErrorCode, hints: Option<&mut Hints>) -> PartitionBody {
    let (name, id) = match entry.topic.key() {
        TopicKey::Name(name) => (name, Id::default()),
        TopicKey::Id(id) => ("", id),
    };
    let leader = hints.filter(|_| deserves_hint(code.code())).and_then(|hints| hints.leader_of(name, id, entry.index));
    let current_leader = leader
        .map(|(node, epoch)| LeaderIdAndEpoch::default().with_leader_id(BrokerId(node.0)).with_leader_epoch(epoch.0));
    PartitionBody { current_leader, ..PartitionBody::default() }
}
