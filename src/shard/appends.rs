//! A client's batch at the owner of its partition. It is stored, refused, or sent back to wait for its turn.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::Shard;
use super::envelope::AnyMessage;
use super::mailbox::{Message, ReplyTo};
use crate::env::Env;
use crate::protocol::validate::Checked;
use crate::replica::{Acks, Appended, Claim, Turn, Uncommitted, Write};
use crate::types::{ErrorCode, PartitionId};

pub struct Append {
    pub id: PartitionId,
    pub batch: Checked,
    pub acks: Acks,
    /// Given for a transactional batch.
    pub claim: Option<Arc<Claim>>,
    pub turn: Turn,
}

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

impl Message for Append {
    type Reply = AppendReply;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        shard.append(self, to);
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
        shard.await_commit(self, to);
    }

    fn seal<E: Env>(self) -> AnyMessage {
        AnyMessage::AwaitCommit(self)
    }
}

/// The connection has gone, and will not send again the batches that were deferred.
pub struct Withdraw(pub PartitionId, pub Turn);

impl Message for Withdraw {
    type Reply = ();

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        shard.deferrals.borrow_mut().withdraw(self.0, self.1);
        shard.reply(to, ());
    }
}

impl<E: Env> Shard<E> {
    fn append(self: &Rc<Self>, mut append: Append, to: ReplyTo<AppendReply>) {
        let (id, acks) = (append.id, append.acks);
        if !self.deferrals.borrow_mut().admit(id, &mut append.turn) {
            return self.reply(to, AppendReply::Deferred(Box::new(Deferred::Unstored(append))));
        }
        if let Some(claim) = append.claim {
            return self
                .append_in_transaction(id, Write { batch: append.batch, acks, claim, turn: append.turn, token: to });
        }
        let is_held = self.write_to(id, |leader| {
            let held = leader.log.held_offset();
            leader.append(&self.env, &mut append.batch, acks, to, |to, done| {
                self.reply(to, AppendReply::Done(Ok(done)))
            })?;
            Ok(leader.log.held_offset() > held)
        });
        match is_held.flatten() {
            // No write will end soon and wake its followers and readers.
            Ok(true) => self.advance(id, |_| {}),
            Ok(false) => {}
            Err(code) => self.refuse(append, code, to),
        }
    }

    pub(super) fn refuse_in_transaction(&self, id: PartitionId, write: Write<ReplyTo<AppendReply>>, code: ErrorCode) {
        let Write { batch, acks, claim, turn, token } = write;
        self.refuse(Append { id, batch, acks, claim: Some(claim), turn }, code, token);
    }

    #[cold]
    fn refuse(&self, append: Append, code: ErrorCode, to: ReplyTo<AppendReply>) {
        let answer = self.deferrals.borrow_mut().refuse(append.id, append.turn, code);
        match answer {
            Some(code) => self.reply(to, AppendReply::Done(Err(code))),
            None => self.reply(to, AppendReply::Deferred(Box::new(Deferred::Unstored(append)))),
        }
    }

    /// The batch may have been committed, and this broker have ceased to lead, since it was sent back.
    fn await_commit(&self, AwaitCommit { id, batch, deadline }: AwaitCommit, to: ReplyTo<AppendReply>) {
        let answer = |to, result| self.reply(to, AppendReply::Done(result));
        if let Some(Some(appended)) = self.with_partition(id, |partition| batch.committed_in(&partition.log)) {
            return answer(to, Ok(appended));
        }
        let held = self.write_to(id, |leader| leader.await_commit(self.env.now(), batch, deadline, to, answer));
        if let Err(code) = held.flatten() {
            answer(to, Err(code));
        }
    }
}
