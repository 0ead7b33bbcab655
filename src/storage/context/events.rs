//! What a store has to tell its shard. The shard takes these when it is ready, so storage calls nobody.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::storage::Log;
use crate::storage::log::{Awaited, LogQueue};
use crate::types::PartitionId;

/// One event may stand for many changes, so the log itself says how things are now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The durable offset has risen, or a replicated log's staged offset, or retention may have moved the start.
    Offsets(PartitionId),
    /// The log has stopped or begun to take batches. Its offsets may have moved too.
    Availability(PartitionId),
}

impl Event {
    pub fn partition(self) -> PartitionId {
        let (Self::Offsets(id) | Self::Availability(id)) = self;
        id
    }
}

pub struct EventQueue {
    offsets: LogQueue,
    availability: LogQueue,
    /// Only while the shard sleeps, so that a commit does not wake the task that it runs in.
    taker: Cell<Option<Waker>>,
}

impl EventQueue {
    pub(super) fn new() -> Self {
        let [offsets, availability] = [Awaited::OffsetsEvent, Awaited::AvailabilityEvent].map(LogQueue::new);
        Self { offsets, availability, taker: Cell::new(None) }
    }

    pub fn is_empty(&self) -> bool {
        self.offsets.is_empty() && self.availability.is_empty()
    }

    pub fn offsets_moved(&self, log: &Rc<Log>) {
        self.push(if log.is_writable() { &self.offsets } else { &self.availability }, log);
    }

    pub(super) fn availability_changed(&self, log: &Rc<Log>) {
        self.push(&self.availability, log);
    }

    fn push(&self, queue: &LogQueue, log: &Rc<Log>) {
        queue.push(log);
        self.taker.take().into_iter().for_each(Waker::wake);
    }

    fn pop(&self) -> Option<Event> {
        let availability = self.availability.pop().map(|log| Event::Availability(log.id));
        availability.or_else(|| self.offsets.pop().map(|log| Event::Offsets(log.id)))
    }
}

/// The task that waits for these also runs the journal's commits, so no wake-up lies between a sync and its
/// acknowledgements.
#[must_use = "a store commits nothing unless its events are taken"]
pub struct Events {
    queue: Rc<EventQueue>,
    commits: LocalBoxFuture<'static, ()>,
}

impl Events {
    pub(in crate::storage) fn new(queue: Rc<EventQueue>, commits: impl Future<Output = ()> + 'static) -> Self {
        Self { queue, commits: commits.fuse().boxed_local() }
    }

    pub async fn next(&mut self) -> Event {
        poll_fn(|task| {
            self.queue.taker.take();
            if self.queue.is_empty() {
                // They end only if the store fails, which is told through its logs' events.
                _ = self.commits.poll_unpin(task);
            }
            if let Some(event) = self.queue.pop() {
                return Poll::Ready(event);
            }
            self.queue.taker.set(Some(task.waker().clone()));
            Poll::Pending
        })
        .await
    }
}
