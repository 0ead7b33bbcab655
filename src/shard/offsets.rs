//! Looks offsets up by name, time or leader epoch, on the shard that leads their partitions.

use std::rc::Rc;
use std::time::Duration;

use super::Shard;
use super::mailbox::{Message, ReplyTo};
use crate::env::{Env, Priority};
use crate::replica::epochs::History;
use crate::replica::{Isolation, follower};
use crate::types::{ErrorCode, LeaderEpoch, LogEnd, Offset, PartitionId};

const QUERIES_PER_TURN: usize = 1024;
const COMMIT_POLL: Duration = Duration::from_millis(1);
const MAX_COMMIT_POLLS: usize = 1000;

pub struct OffsetQuery {
    pub id: PartitionId,
    pub wanted: Wanted,
    /// `None` for an asker that is no consumer, and sees to the log's end.
    pub isolation: Option<Isolation>,
    pub takes_followers: bool,
    pub leader_epoch: Option<LeaderEpoch>,
}

#[derive(Clone, Copy)]
pub enum Wanted {
    Earliest,
    Latest,
    MaxTimestamp,
    AtOrAfter(i64),
    EndOfEpoch(LeaderEpoch),
    /// An offset that concerns tiered storage, of which there is none.
    Tiered,
}

pub struct Found {
    pub offset: Offset,
    pub timestamp: Option<i64>,
    pub leader_epoch: LeaderEpoch,
}

/// For an unclean election. A damaged log is no candidate.
struct LogEnds(Vec<PartitionId>);

impl Message for LogEnds {
    type Reply = Vec<Option<LogEnd>>;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        let end = |&id| shard.partitions.with(id, |it| it.log().is_writable().then(|| follower::log_end(it.log())))?;
        shard.reply(to, self.0.iter().map(end).collect());
    }
}

pub struct FindOffsets(pub Vec<OffsetQuery>);

impl Message for FindOffsets {
    type Reply = Vec<Result<Option<Found>, ErrorCode>>;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        shard.answer_later(Priority::Data, to, async move |shard| {
            let (mut results, mut polls_left) = (Vec::with_capacity(self.0.len()), MAX_COMMIT_POLLS);
            for query in self.0 {
                results.push(find_offset(shard, query, &mut polls_left).await);
                if results.len() % QUERIES_PER_TURN == 0 {
                    shard.env.yield_now().await;
                }
            }
            results
        });
    }
}

impl<E: Env> Shard<E> {
    /// `None` for a replica that is damaged or not on this node.
    pub async fn log_ends(self: &Rc<Self>, ids: Vec<PartitionId>) -> Vec<Option<LogEnd>> {
        let mut ends = vec![None; ids.len()];
        for found in self.ask_all(|| LogEnds(ids.clone())).await {
            ends.iter_mut().zip(found).for_each(|(end, found)| *end = end.or(found));
        }
        ends
    }
}

async fn find_offset<E: Env>(
    shard: &Shard<E>,
    query: OffsetQuery,
    polls_left: &mut usize,
) -> Result<Option<Found>, ErrorCode> {
    let state = || {
        shard.partitions.with_readable(query.id, query.leader_epoch, |partition| {
            let (epoch, is_certain) = match partition.leader() {
                Some(leader) => (leader.epoch(), leader.knows_high_watermark(&shard.cluster())),
                _ if query.takes_followers => (partition.state().leader_epoch, false),
                _ => return Err(ErrorCode::NotLeaderOrFollower),
            };
            Ok((partition.store().clone(), partition.log().clone(), epoch, is_certain || query.isolation.is_none()))
        })
    };
    let (store, log, epoch, is_certain) = state()?;
    let visible_end = || query.isolation.map(|isolation| isolation.end_of(&log));
    let found = |offset, timestamp| Found { offset, timestamp, leader_epoch: log.epoch_at(offset).unwrap_or(epoch) };
    let in_epoch = |leader_epoch, offset| Ok(Some(Found { offset, timestamp: None, leader_epoch }));
    let timestamp = match query.wanted {
        Wanted::Earliest => return Ok(Some(found(log.start_offset(), None))),
        Wanted::Tiered => return Ok(None),
        Wanted::EndOfEpoch(asked) if asked.0 == -1 || asked > epoch => return Ok(None),
        Wanted::EndOfEpoch(asked) if asked == epoch => return in_epoch(epoch, log.next_offset()),
        Wanted::EndOfEpoch(asked) => {
            let end = History { epochs: &log.epochs(), end: log.next_offset() }.end_of(asked);
            return in_epoch(end.epoch.unwrap_or(asked), store.reader.resumes_at(&log, end.offset).await);
        }
        Wanted::Latest | Wanted::MaxTimestamp if !is_certain => return Err(ErrorCode::OffsetNotAvailable),
        Wanted::Latest => return in_epoch(epoch, visible_end().unwrap_or(log.next_offset())),
        Wanted::AtOrAfter(timestamp) => timestamp,
        Wanted::MaxTimestamp => {
            let largest = store.reader.max_timestamp(&log).await.map_err(|_| ErrorCode::KafkaStorageError)?;
            let Some(timestamp) = largest else { return Ok(None) };
            // The largest timestamp may be in a batch that is about to be committed.
            let end = log.next_offset();
            while log.committed_offset() < end && log.is_writable() && *polls_left > 0 {
                *polls_left -= 1;
                shard.env.sleep(COMMIT_POLL).await;
            }
            timestamp
        }
    };
    let record = store.reader.find_by_time(&log, timestamp, visible_end().unwrap_or(log.staged_offset())).await;
    // A follower's log may have been cut meanwhile.
    state()?;
    let is_hiding_records = || log.committed_offset() < log.next_offset();
    match record.map_err(|_| ErrorCode::KafkaStorageError)? {
        None if !is_certain || matches!(query.wanted, Wanted::MaxTimestamp) && is_hiding_records() => {
            Err(ErrorCode::OffsetNotAvailable)
        }
        record => Ok(record.map(|(offset, timestamp)| found(offset, Some(timestamp)))),
    }
}
