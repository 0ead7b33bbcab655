//! Moves the start of partitions forward, on request.

use std::rc::Rc;

use super::Shard;
use super::messages::TrimPoint;
use crate::env::Env;
use crate::types::{ErrorCode, Offset, PartitionId};

impl<E: Env> Shard<E> {
    /// Gives each partition's start, once that is durable.
    pub(super) async fn trim(&self, trims: Vec<(PartitionId, TrimPoint)>) -> Vec<Result<Offset, ErrorCode>> {
        let raise = |(id, point)| {
            self.with_leader(id, None, |leader| {
                let start = match point {
                    TrimPoint::HighWatermark => leader.high_watermark(),
                    TrimPoint::Before(offset) if (Offset(0)..=leader.high_watermark()).contains(&offset) => offset,
                    TrimPoint::Before(_) => return Err(ErrorCode::OffsetOutOfRange),
                };
                let start = leader.store.raise_start(&leader.log, start).map_err(|_| ErrorCode::KafkaStorageError)?;
                Ok((leader.store.clone(), start))
            })
        };
        let mut raised: Vec<_> = trims.into_iter().map(raise).collect();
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
