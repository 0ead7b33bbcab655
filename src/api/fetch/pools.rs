//! The memory for records in fetch responses. It is reserved before they are read, and held until they are sent.
//!
//! Readers of the disk and of the cache have pools of their own, so that consumers which catch up delay none that
//! keeps up. So have new connections, so that many which never read delay no consumer that does.

use std::cell::Cell;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::env::{MemoryUse, Signal};

/// A permit stands for this much.
const UNIT_BYTES: usize = 1 << 10;
/// Less is not worth a turn at the disk.
const USEFUL_BYTES: usize = 1 << 20;
/// A connection is established once it has been sent more than a socket's buffers can hide, or 16 responses.
const ESTABLISHED_BYTES: usize = 8 << 20;
const LEAST_CREDIT: usize = ESTABLISHED_BYTES / 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolId {
    Cache,
    Disk,
    NewCache,
    NewDisk,
}

impl PoolId {
    pub const ALL: [Self; 4] = [Self::Cache, Self::Disk, Self::NewCache, Self::NewDisk];

    /// In 32nds of a shard's memory.
    fn size(self) -> usize {
        match self {
            Self::Cache | Self::Disk => 4,
            Self::NewCache | Self::NewDisk => 1,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Demand {
    pub needs_disk: bool,
    /// The first batch, which is sent whole.
    pub least: usize,
    pub most: usize,
}

pub struct Reservation {
    pool: PoolId,
    bytes: usize,
    scale: usize,
    permit: OwnedSemaphorePermit,
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn shrink_to(&mut self, bytes: usize) {
        self.permit.split(self.permit.num_permits().saturating_sub((bytes * self.scale).div_ceil(UNIT_BYTES)));
    }
}

/// One connection's dealings with the pools.
#[derive(Default)]
pub struct PoolUser {
    credit: Cell<usize>,
    is_waiting: Cell<bool>,
    unsent: Cell<Option<Reservation>>,
}

impl PoolUser {
    pub(super) fn note_response(&self, bytes: usize, mut reservation: Option<Reservation>) {
        self.credit.update(|credit| credit.saturating_add(bytes.max(LEAST_CREDIT)));
        reservation.iter_mut().for_each(|reservation| reservation.shrink_to(bytes));
        self.unsent.set(reservation);
    }

    pub fn note_sent(&self) {
        self.unsent.take();
    }

    pub fn is_waiting(&self) -> bool {
        self.is_waiting.get()
    }

    /// What its unsent response holds.
    pub fn reserved(&self) -> Option<(PoolId, usize)> {
        let unsent = self.unsent.take();
        let reserved = unsent.as_ref().map(|it| (it.pool, it.permit.num_permits() * UNIT_BYTES));
        self.unsent.set(unsent);
        reserved
    }
}

struct Pool {
    id: PoolId,
    capacity: usize,
    /// It serves those who wait in the order of their coming.
    free: Arc<Semaphore>,
    waiting: Cell<usize>,
    has_moved: Cell<bool>,
    /// Over the budget each byte counts several times, which shrinks the pool.
    scale: Cell<usize>,
}

impl Pool {
    fn free_bytes(&self) -> usize {
        self.free.available_permits() * UNIT_BYTES
    }

    fn is_idle(&self) -> bool {
        self.free_bytes() == self.capacity
    }

    /// Past the first half, each takes a part of what is left, so that a few slow readers leave room for the rest.
    fn offer(&self, demand: Demand) -> usize {
        let part = self.free_bytes().saturating_sub(self.capacity / 2).max(self.free_bytes() / 4);
        (part.max(USEFUL_BYTES.min(self.capacity / 4)) / self.scale.get()).min(demand.most).max(demand.least)
    }

    /// A batch that is larger than the pool takes all of it.
    fn permits_for(&self, bytes: usize) -> u32 {
        (bytes * self.scale.get()).min(self.capacity).div_ceil(UNIT_BYTES).try_into().unwrap_or(u32::MAX)
    }
}

struct Waiting<'a>(&'a Pool, &'a PoolUser);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.update(|count| count - 1);
        self.1.is_waiting.set(false);
    }
}

pub struct Pools {
    pools: [Pool; 4],
    queued: Signal,
}

impl Pools {
    pub fn new(shard_memory: usize) -> Self {
        let pool = |id: PoolId| {
            let permits = shard_memory / 32 * id.size() / UNIT_BYTES;
            let (free, (waiting, has_moved)) = (Arc::new(Semaphore::new(permits)), Default::default());
            Pool { id, capacity: permits * UNIT_BYTES, free, waiting, has_moved, scale: Cell::new(1) }
        };
        Self { pools: PoolId::ALL.map(pool), queued: Signal::default() }
    }

    fn pool_for(&self, user: &PoolUser, demand: Demand) -> &Pool {
        let ids = if demand.needs_disk { [PoolId::Disk, PoolId::NewDisk] } else { [PoolId::Cache, PoolId::NewCache] };
        let [usual, new] = ids.map(|id| &self.pools[id as usize]);
        let may_borrow = usual.is_idle() && demand.least <= usual.capacity / 2;
        if user.credit.get() >= ESTABLISHED_BYTES || may_borrow { usual } else { new }
    }

    pub(super) fn try_reserve(&self, user: &PoolUser, demand: Demand) -> Option<Reservation> {
        let pool = self.pool_for(user, demand);
        let bytes = pool.offer(demand);
        let permit = pool.free.clone().try_acquire_many_owned(pool.permits_for(bytes)).ok()?;
        Some(Reservation { pool: pool.id, bytes, scale: pool.scale.get(), permit })
    }

    pub(super) async fn reserve(&self, user: &PoolUser, demand: Demand) -> Reservation {
        if let Some(reservation) = self.try_reserve(user, demand) {
            return reservation;
        }
        let pool = self.pool_for(user, demand);
        pool.waiting.update(|count| count + 1);
        user.is_waiting.set(true);
        let (_waiting, bytes, scale) = (Waiting(pool, user), pool.offer(demand), pool.scale.get());
        self.queued.notify();
        let permit = pool.free.clone().acquire_many_owned(pool.permits_for(bytes)).await;
        pool.has_moved.set(true);
        Reservation { pool: pool.id, bytes, scale, permit: permit.expect("the semaphore is never closed") }
    }

    pub fn note_memory_use(&self, memory: MemoryUse) {
        self.pools.iter().for_each(|pool| pool.scale.set(memory.divisor()));
    }

    pub fn has_queue(&self) -> bool {
        self.pools.iter().any(|pool| pool.waiting.get() > 0)
    }

    #[cfg(test)]
    pub fn is_unused(&self) -> bool {
        self.pools.iter().all(Pool::is_idle)
    }

    pub async fn until_queue(&self) {
        self.queued.until(|| self.has_queue()).await;
    }

    /// How much of a pool stalled readers may keep: all if nobody waits, and none if the queue has stood still since
    /// the last call.
    pub fn spare_for_stalled(&self, id: PoolId) -> usize {
        let pool = &self.pools[id as usize];
        match (pool.waiting.get(), pool.has_moved.take()) {
            (0, _) => usize::MAX,
            (_, true) => pool.capacity / 4 * 3,
            (_, false) => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_lite::future::{block_on, poll_once};

    use super::*;

    const MIB: usize = 1 << 20;
    const COLD: Demand = Demand { needs_disk: true, least: MIB / 2, most: 50 * MIB };

    fn established() -> PoolUser {
        let user = PoolUser::default();
        user.note_response(ESTABLISHED_BYTES, None);
        user
    }

    #[test]
    fn new_connections_that_never_read_leave_room_for_established_ones_and_for_the_cache() {
        let pools = Pools::new(128 * MIB);
        let held = Vec::from_iter(std::iter::from_fn(|| pools.try_reserve(&PoolUser::default(), COLD)));
        assert_eq!(held.iter().map(Reservation::bytes).sum::<usize>(), 8 * MIB + 4 * MIB);
        assert!(pools.try_reserve(&established(), COLD).is_some());
        assert!(pools.try_reserve(&PoolUser::default(), Demand { needs_disk: false, ..COLD }).is_some());
    }

    #[test]
    fn a_batch_larger_than_its_pool_waits_for_all_of_it_and_is_not_overtaken() {
        let (pools, [slow, large]) = (Pools::new(128 * MIB), [established(), established()]);
        slow.note_response(MIB, pools.try_reserve(&slow, COLD));
        assert_eq!(slow.reserved(), Some((PoolId::Disk, MIB)));
        assert_eq!(pools.spare_for_stalled(PoolId::Disk), usize::MAX);

        let mut waiting = pin!(pools.reserve(&large, Demand { least: 20 * MIB, ..COLD }));
        assert!(block_on(poll_once(&mut waiting)).is_none() && large.is_waiting());
        assert!(pools.try_reserve(&established(), COLD).is_none());
        assert_eq!(pools.spare_for_stalled(PoolId::Disk), 0);
        slow.note_sent();
        assert_eq!(block_on(waiting).bytes(), 20 * MIB);
        assert!(!pools.has_queue() && !large.is_waiting());
    }
}
