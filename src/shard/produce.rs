//! A client's batch at the shard that owns its partition. It is stored, refused, or sent back to wait for its turn.
//! The rules are in `replica/leader/produce.rs`.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use super::Shard;
use super::envelope::AnyMessage;
use super::mailbox::{Message, ReplyTo};
use super::transactions::Verification;
use crate::env::{Env, Priority, timeout};
use crate::protocol::marker::Marker;
use crate::replica::{Append, Appended, Deferrals, PipelinePosition, Uncommitted, VerificationGuard};
use crate::types::{ErrorCode, PartitionId};

const SLOW_VERIFICATION: Duration = Duration::from_millis(250);
/// Or a thirty-second of the shard's memory: a quarter of what produces may have in flight.
const MOST_STALLED_BYTES: usize = 16 << 20;

pub enum AppendReply {
    Done(Result<Appended, ErrorCode>),
    Deferred(Box<Deferred>),
}

impl AppendReply {
    /// For an asker that does not ask again.
    pub fn or_timed_out(self) -> Result<Appended, ErrorCode> {
        if let Self::Done(result) = self { result } else { Err(ErrorCode::RequestTimedOut) }
    }
}

/// What a connection must ask about again, once the requests before this one are answered.
pub enum Deferred {
    Unstored(Append),
    Uncommitted(PartitionId, Uncommitted),
}

impl From<Deferred> for AppendReply {
    fn from(deferred: Deferred) -> Self {
        Self::Deferred(Box::new(deferred))
    }
}

impl Message for Append {
    type Reply = AppendReply;

    fn handle<E: Env>(mut self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        if !shard.produces.deferrals.borrow_mut().admit(self.id, &mut self.position) {
            return shard.reply(to, Deferred::Unstored(self).into());
        }
        shard.dispatch(self.id, |partition, cx| match partition {
            Some(partition) => partition.append(self, to.into(), cx),
            None => cx.refuse(to.into(), self, ErrorCode::NotLeaderOrFollower),
        });
    }

    fn seal<E: Env>(self) -> AnyMessage {
        AnyMessage::Append(self)
    }
}

pub struct AwaitCommit {
    pub id: PartitionId,
    pub batch: Uncommitted,
    pub deadline: Duration,
}

impl Message for AwaitCommit {
    type Reply = AppendReply;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        let Self { id, batch, deadline } = self;
        if shard.update(id, |partition, cx| partition.await_commit(batch, deadline, to.into(), cx)).is_none() {
            shard.reply(to, AppendReply::Done(Err(ErrorCode::NotLeaderOrFollower)));
        }
    }

    fn seal<E: Env>(self) -> AnyMessage {
        AnyMessage::AwaitCommit(self)
    }
}

/// The connection has gone, and will not send again the batches that were deferred.
pub struct Withdraw(pub PartitionId, pub PipelinePosition);

impl Message for Withdraw {
    type Reply = ();

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        shard.produces.deferrals.borrow_mut().withdraw(self.0, self.1);
        shard.reply(to, ());
    }
}

/// Answered as an append is, once the marker is committed.
pub struct Mark(pub PartitionId, pub Marker);

impl Message for Mark {
    type Reply = AppendReply;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        if shard.update(self.0, |partition, cx| partition.append_marker(self.1, to.into(), cx)).is_none() {
            shard.reply(to, AppendReply::Done(Err(ErrorCode::NotLeaderOrFollower)));
        }
    }
}

/// What a shard keeps of produces across its partitions.
#[derive(Default)]
pub struct Produces {
    deferrals: RefCell<Deferrals>,
    /// Of batches whose transaction's coordinator is slow to verify them.
    stalled_bytes: Cell<usize>,
}

impl Produces {
    #[cold]
    pub fn refuse(&self, append: Append, code: ErrorCode) -> AppendReply {
        match self.deferrals.borrow_mut().refuse(append.id, append.position, code) {
            Some(code) => AppendReply::Done(Err(code)),
            None => Deferred::Unstored(append).into(),
        }
    }

    pub fn verify<E: Env>(&self, shard: &Rc<Shard<E>>, id: PartitionId, guard: Rc<VerificationGuard>) {
        let owner = shard.clone();
        shard.env.spawn(Priority::Data, async move {
            let verdict = owner.produces.ask_coordinator(&owner, id, &guard).await;
            owner.update(id, |partition, cx| partition.on_verified(&guard, verdict, cx));
        });
    }

    /// Batches that wait for a slow coordinator must not take all the room of produces in flight. Past their allowance,
    /// their producers are told to retry.
    async fn ask_coordinator<E: Env>(
        &self,
        shard: &Rc<Shard<E>>,
        partition: PartitionId,
        guard: &VerificationGuard,
    ) -> Result<(), ErrorCode> {
        let VerificationGuard { producer_id, producer_epoch, ref transaction, .. } = *guard;
        let (transactional_id, adds) = (transaction.transactional_id.clone(), transaction.adds);
        let asked = Verification { transactional_id, producer_id, producer_epoch, partition, adds };
        let (mut verification, mut counted) = (pin!(shard.verifier.verify(shard, asked)), 0);
        loop {
            let verdict = timeout(&shard.env, SLOW_VERIFICATION, verification.as_mut()).await;
            self.stalled_bytes.update(|bytes| bytes - counted);
            if let Some(verdict) = verdict {
                return verdict;
            }
            counted = shard.partitions.with_leader(partition, |leader| leader.unverified_bytes(guard)).unwrap_or(0);
            if self.stalled_bytes.get() + counted > (shard.config.shard_memory() / 32).min(MOST_STALLED_BYTES) {
                return Err(ErrorCode::CoordinatorNotAvailable);
            }
            self.stalled_bytes.update(|bytes| bytes + counted);
        }
    }
}
