//! The responses that a shard's clients have not taken. Large ones are built away from the reactor, and not while there
//! are too many.

use std::cell::Cell;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::answer::Answer;
use super::{Api, Call, Fatal};
use crate::env::{Env, MemoryUse, Signal};
use crate::protocol::output::Output;

/// A response with more entries than this is built on an ordinary thread.
pub(super) const INLINE_ENTRIES: usize = 500;
pub(super) const BYTES_PER_ENTRY: usize = 64;
const COLLECTING_AT_ONCE: usize = 8;
/// The most offsets that a request may name and still count by their number.
const FEW_OFFSETS: usize = 1000;

pub struct ResponseBudget {
    unsent: Cell<usize>,
    /// What fetches hold while they wait for more records.
    parked: Cell<usize>,
    full_limit: usize,
    memory: Cell<MemoryUse>,
    relief: Signal,
    /// It serves those who wait in the order of their coming.
    building: Semaphore,
    collecting: Semaphore,
    /// A permit stands for one offset.
    named_offsets: Semaphore,
}

pub(super) struct Parked<'a>(&'a ResponseBudget, usize);

impl Drop for Parked<'_> {
    fn drop(&mut self) {
        self.0.parked.update(|parked| parked - self.1);
    }
}

impl ResponseBudget {
    pub fn new(shard_memory: usize) -> Self {
        let (unsent, parked, memory, relief) = Default::default();
        let (building, collecting) = (Semaphore::new(1), Semaphore::new(COLLECTING_AT_ONCE));
        let named_offsets = Semaphore::new(COLLECTING_AT_ONCE * FEW_OFFSETS);
        Self { unsent, parked, full_limit: shard_memory / 4, memory, relief, building, collecting, named_offsets }
    }

    /// What requests and responses may hold together before connections that stall are closed.
    pub fn limit(&self) -> usize {
        self.full_limit / self.memory.get().divisor()
    }

    pub fn memory_use(&self) -> MemoryUse {
        self.memory.get()
    }

    pub(super) fn note_memory_use(&self, memory: MemoryUse) {
        if self.memory.replace(memory) > memory {
            self.relief.notify();
        }
    }

    /// One connection's part has changed.
    pub fn update_unsent(&self, before: usize, now: usize) {
        self.unsent.set(self.unsent.get() - before + now);
        if now < before && !self.is_full() {
            self.relief.notify();
        }
    }

    fn is_full(&self) -> bool {
        self.unsent.get() > self.limit()
    }

    /// `None` if a fetch must be answered with the records that it has.
    pub(super) fn park(&self, bytes: usize) -> Option<Parked<'_>> {
        (self.parked.get() + bytes <= self.limit() / 4).then(|| {
            self.parked.update(|parked| parked + bytes);
            Parked(self, bytes)
        })
    }

    /// For a request that gathers its answer from the shards before its size is known.
    pub(super) async fn turn_to_collect(&self) -> SemaphorePermit<'_> {
        self.collecting.acquire().await.expect("the semaphore is never closed")
    }

    /// `None` stands for all of a group's offsets. A consumer names a few, and its answer waits for a commit, so a
    /// handful whose coordinator has stalled must not take every turn.
    pub(super) async fn turn_to_collect_offsets(&self, count: Option<usize>) -> SemaphorePermit<'_> {
        match count {
            Some(count @ ..=FEW_OFFSETS) => {
                self.named_offsets.acquire_many(count as u32).await.expect("the semaphore is never closed")
            }
            _ => self.turn_to_collect().await,
        }
    }

    /// Large responses are built one at a time, and only while there is room.
    pub(super) async fn turn_to_build(&self) -> SemaphorePermit<'_> {
        let turn = self.building.acquire().await.expect("the semaphore is never closed");
        self.relief.until(|| !self.is_full()).await;
        turn
    }
}

impl<E: Env> Api<E> {
    /// Builds and encodes a response of about `entries` items, off the reactor if that would hold it up.
    pub(super) async fn respond_sized<R: Answer>(
        &self,
        call: Call,
        entries: usize,
        build: impl FnOnce() -> R + Send + 'static,
    ) -> Result<Output, Fatal> {
        if entries <= INLINE_ENTRIES {
            return call.answer(build());
        }
        let _turn = self.responses.turn_to_build().await;
        self.shard.env.offload_niced(move || call.answer(build())).await
    }

    /// As `respond_sized`, for a response whose size lies in its clients' bytes.
    pub(super) async fn respond_with<R: Answer + Send + 'static>(
        &self,
        call: Call,
        response: R,
    ) -> Result<Output, Fatal> {
        let entries = response.compute_size(call.version).unwrap_or(0) / BYTES_PER_ENTRY;
        self.respond_sized(call, entries, || response).await
    }
}
