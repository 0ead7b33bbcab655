//! A subscription, on the shard of its consumer's connection.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

use super::{Notice, Refresh, Slot, SubscriptionId, Updates, WaitSignals};
use crate::env::Env;
use crate::shard::{PartitionRead, Reader, Shard, Ticket};
use crate::types::ShardId;

#[derive(Default)]
struct Owner {
    shard: ShardId,
    is_registered: bool,
    /// For the next refresh.
    forgotten: Vec<Slot>,
    named: Vec<(Slot, PartitionRead)>,
    ticket: Option<Ticket<Updates>>,
}

/// Dropping it ends the subscription at the owners.
pub struct Subscriber {
    id: SubscriptionId,
    reader: Reader,
    signals: Arc<WaitSignals>,
    owners: Vec<Owner>,
    /// Without its type of `Env`, which connections do not know.
    home: Rc<dyn Home>,
}

trait Home {
    fn recall_ticket(&self, signals: &WaitSignals, owner: ShardId) -> bool;
    fn end(self: Rc<Self>, id: SubscriptionId, owner: ShardId);
}

impl<E: Env> Home for Shard<E> {
    fn recall_ticket(&self, signals: &WaitSignals, owner: ShardId) -> bool {
        signals.take_ticket(owner).map(|to| self.reply(to, Updates::new())).is_some()
    }

    fn end(self: Rc<Self>, id: SubscriptionId, owner: ShardId) {
        // Sessions outlive the task that posts the mail.
        if !self.partitions.is_closing() {
            self.notify(owner, Notice::Ended(id));
        }
    }
}

impl Subscriber {
    pub fn new<E: Env>(home: &Rc<Shard<E>>, reader: Reader) -> Self {
        let id = SubscriptionId { shard: home.id, number: home.subscriptions.next_number() };
        let signals = Arc::new(WaitSignals::new(home.shard_count()));
        Self { id, reader, signals, owners: Vec::new(), home: home.clone() }
    }

    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// Has the next refresh read this partition, and watch it from then on.
    pub fn name(&mut self, owner: ShardId, slot: Slot, part: PartitionRead) {
        self.owner(owner).named.push((slot, part));
    }

    /// Takes effect with the next refresh. The slot may be named again at once.
    pub fn forget(&mut self, owner: ShardId, slot: Slot) {
        self.owner(owner).forgotten.push(slot);
    }

    /// Asks only the owners that have something to say or to hear. `next_updates` gives their answers.
    pub fn refresh<E: Env>(&mut self, home: &Rc<Shard<E>>, min_bytes: usize, max_bytes: usize) {
        let Self { id, reader, signals, owners, .. } = self;
        signals.set_limits(min_bytes, max_bytes);
        for owner in owners {
            if !owner.named.is_empty() || !owner.forgotten.is_empty() || signals.has_changed(owner.shard) {
                let is_first = !std::mem::replace(&mut owner.is_registered, true);
                let registration = is_first.then(|| (reader.clone(), signals.clone()));
                let (forgotten, named) = (std::mem::take(&mut owner.forgotten), std::mem::take(&mut owner.named));
                let refresh = Refresh { id: *id, registration, forgotten, named };
                owner.ticket = Some(home.ask(owner.shard, Box::new(refresh)));
            }
        }
    }

    pub fn has_changes(&self) -> bool {
        self.owners.iter().any(|owner| self.signals.has_changed(owner.shard))
    }

    /// After a refresh. An owner answers once all together have `missing_bytes`, or something has come that ends a
    /// wait sooner.
    pub fn start_waiting<E: Env>(&mut self, home: &Rc<Shard<E>>, missing_bytes: usize) {
        self.signals.set_missing_bytes(missing_bytes);
        for owner in &mut self.owners {
            let (to, ticket) = home.expect_reply();
            owner.ticket = Some(ticket);
            if self.signals.leave_ticket(owner.shard, to) {
                home.notify(owner.shard, Notice::Waiting(self.id));
            }
        }
    }

    /// An owner may have answered already, so `next_updates` must still be asked.
    pub fn stop_waiting(&mut self) {
        for owner in self.owners.iter_mut().filter(|owner| owner.ticket.is_some()) {
            owner.ticket.take_if(|_| self.home.recall_ticket(&self.signals, owner.shard));
        }
    }

    /// `None` if no owner is to answer.
    pub async fn next_updates(&mut self) -> Option<Updates> {
        poll_fn(|cx| {
            let mut outcome = Poll::Ready(None);
            for owner in &mut self.owners {
                match owner.ticket.as_mut().map(|ticket| Pin::new(ticket).poll(cx)) {
                    Some(Poll::Ready(updates)) => {
                        owner.ticket = None;
                        return Poll::Ready(Some(updates));
                    }
                    Some(Poll::Pending) => outcome = Poll::Pending,
                    None => {}
                }
            }
            outcome
        })
        .await
    }

    fn owner(&mut self, shard: ShardId) -> &mut Owner {
        let at = self.owners.binary_search_by_key(&shard, |owner| owner.shard).unwrap_or_else(|at| {
            self.owners.insert(at, Owner { shard, ..Owner::default() });
            at
        });
        &mut self.owners[at]
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        for owner in self.owners.drain(..).filter(|owner| owner.is_registered) {
            // First, so that answering it wakes nobody.
            drop(owner.ticket);
            self.home.recall_ticket(&self.signals, owner.shard);
            self.home.clone().end(self.id, owner.shard);
        }
    }
}
