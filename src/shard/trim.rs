//! Moves the start of partitions forward, on request.

use std::rc::Rc;
use std::time::Duration;

use super::Shard;
use super::mailbox::{Message, ReplyTo};
use crate::env::{Env, Priority};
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
        shard.answer_later(Priority::Data, to, async move |shard| shard.trim(self.0, self.1).await);
    }
}

impl<E: Env> Shard<E> {
    /// Gives each partition's start, once that is durable on every replica that could lead next.
    async fn trim(
        self: &Rc<Self>,
        trims: Vec<(PartitionId, TrimPoint)>,
        patience: Duration,
    ) -> Vec<Result<Offset, ErrorCode>> {
        let deadline = self.env.now() + patience.min(LONGEST_WAIT);
        let mut starts = self.raise_starts(&trims).await;
        for &(id, _) in &trims {
            self.advance(id, |partition| partition.leading().into_iter().for_each(|leading| leading.spread_marks()));
        }
        for (start, (id, _)) in starts.iter_mut().zip(trims) {
            while let Ok(offset) = *start {
                match self.followers_start_at(id, offset) {
                    Ok(true) => break,
                    Ok(false) if self.env.now() < deadline => self.env.sleep(FOLLOWER_POLL).await,
                    other => *start = other.and(Err(ErrorCode::RequestTimedOut)),
                }
            }
        }
        starts
    }

    fn followers_start_at(&self, id: PartitionId, start: Offset) -> Result<bool, ErrorCode> {
        self.with_leader(id, None, |leader| Ok(leader.isr.iter().all(|isr| isr.all_start_at(start))))
    }

    async fn raise_starts(&self, trims: &[(PartitionId, TrimPoint)]) -> Vec<Result<Offset, ErrorCode>> {
        let raise = |&(id, point): &(PartitionId, TrimPoint)| {
            self.with_leader(id, None, |leader| {
                let start = match point {
                    TrimPoint::Before(offset) if (Offset(0)..=leader.high_watermark()).contains(&offset) => offset,
                    _ if !leader.knows_high_watermark(&self.cluster()) => return Err(ErrorCode::LeaderNotAvailable),
                    TrimPoint::HighWatermark => leader.high_watermark(),
                    TrimPoint::Before(_) => return Err(ErrorCode::OffsetOutOfRange),
                };
                let start =
                    leader.store.cleaner.raise_start(&leader.log, start).map_err(|_| ErrorCode::KafkaStorageError)?;
                Ok((leader.store.clone(), start))
            })
        };
        let mut raised: Vec<_> = trims.iter().map(raise).collect();
        let stores = self.stores.borrow().clone();
        for store in stores {
            let is_here = |raised: &Result<_, _>| raised.as_ref().is_ok_and(|(home, _)| Rc::ptr_eq(home, &store));
            if raised.iter().any(is_here) && store.checkpoint_now().await.is_err() {
                raised
                    .iter_mut()
                    .filter(|raised| is_here(raised))
                    .for_each(|raised| *raised = Err(ErrorCode::KafkaStorageError));
            }
        }
        raised.into_iter().map(|raised| Ok(raised?.1)).collect()
    }
}
