//! Moves the start of partitions forward, on request.

use std::rc::Rc;
use std::time::Duration;

use super::Shard;
use super::mailbox::{Message, ReplyTo};
use crate::env::{Env, Priority};
use crate::replica::Partition;
use crate::types::{ErrorCode, Offset, PartitionId};

const FOLLOWER_POLL: Duration = Duration::from_millis(5);
const LONGEST_WAIT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
pub enum TrimPoint {
    HighWatermark,
    Before(Offset),
}

/// With how long to wait for followers.
pub struct Trim(pub Vec<(PartitionId, TrimPoint)>, pub Duration);

impl Message for Trim {
    type Reply = Vec<Result<Offset, ErrorCode>>;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        shard.answer_later(Priority::Data, to, async move |shard| trim(shard, self.0, self.1).await);
    }
}

/// Gives each partition's start, once that is durable on every replica that could lead next.
async fn trim<E: Env>(
    shard: &Rc<Shard<E>>,
    trims: Vec<(PartitionId, TrimPoint)>,
    timeout: Duration,
) -> Vec<Result<Offset, ErrorCode>> {
    let deadline = shard.env.now() + timeout.min(LONGEST_WAIT);
    let mut starts = raise_starts(shard, &trims).await;
    for &(id, _) in &trims {
        shard.update_streams(id, |streams, cx| streams.send_marks_now(cx));
        shard.update(id, Partition::advance);
    }
    for (start, (id, _)) in starts.iter_mut().zip(trims) {
        while let Ok(offset) = *start {
            match shard.partitions.with_leader(id, |leader| leader.followers_start_at(offset)) {
                Ok(true) => break,
                Ok(false) if shard.env.now() < deadline => shard.env.sleep(FOLLOWER_POLL).await,
                other => *start = other.and(Err(ErrorCode::RequestTimedOut)),
            }
        }
    }
    starts
}

async fn raise_starts<E: Env>(shard: &Shard<E>, trims: &[(PartitionId, TrimPoint)]) -> Vec<Result<Offset, ErrorCode>> {
    let raise = |&(id, point): &(PartitionId, TrimPoint)| {
        shard.partitions.with_leader(id, |leader| {
            let start = match point {
                TrimPoint::Before(offset) if (Offset(0)..=leader.high_watermark()).contains(&offset) => offset,
                _ if !leader.knows_high_watermark(&shard.cluster()) => return Err(ErrorCode::LeaderNotAvailable),
                TrimPoint::HighWatermark => leader.high_watermark(),
                TrimPoint::Before(_) => return Err(ErrorCode::OffsetOutOfRange),
            };
            let start =
                leader.store().cleaner.raise_start(leader.log(), start).map_err(|_| ErrorCode::KafkaStorageError)?;
            Ok((leader.store().clone(), start))
        })?
    };
    let mut raised: Vec<_> = trims.iter().map(raise).collect();
    for store in shard.dirs.stores() {
        let is_here = |raised: &Result<_, _>| raised.as_ref().is_ok_and(|(home, _)| Rc::ptr_eq(home, store));
        if raised.iter().any(is_here) && store.checkpoint_now().await.is_err() {
            raised.iter_mut().filter(|it| is_here(it)).for_each(|it| *it = Err(ErrorCode::KafkaStorageError));
        }
    }
    raised.into_iter().map(|raised| Ok(raised?.1)).collect()
}
