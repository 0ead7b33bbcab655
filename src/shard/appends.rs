//! A client's batch at the owner of its partition. It is stored, refused, or sent back to wait for its turn.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::mailbox::ReplyTo;
use super::{Reply, Shard};
use crate::env::Env;
use crate::protocol::validate::Checked;
use crate::replica::{Acks, Claim, Turn, Uncommitted, Write};
use crate::types::{ErrorCode, PartitionId};

pub struct Append {
    pub id: PartitionId,
    pub batch: Checked,
    pub acks: Acks,
    /// Given for a transactional batch.
    pub claim: Option<Arc<Claim>>,
    pub turn: Turn,
}

/// What a connection must ask about again, once the requests before this one are answered.
pub enum Deferred {
    Unstored(Append),
    Uncommitted(PartitionId, Uncommitted),
}

impl<E: Env> Shard<E> {
    pub(super) fn append(self: &Rc<Self>, mut append: Append, to: ReplyTo) {
        let (id, acks) = (append.id, append.acks);
        if !self.deferrals.borrow_mut().admit(id, &mut append.turn) {
            return self.reply(to, Reply::Deferred(Box::new(Deferred::Unstored(append))));
        }
        if let Some(claim) = append.claim {
            return self
                .append_in_transaction(id, Write { batch: append.batch, acks, claim, turn: append.turn, token: to });
        }
        let is_held = self.write_to(id, |leader| {
            let held = leader.log.held_offset();
            leader
                .append(&self.env, &mut append.batch, acks, to, |to, done| self.reply(to, Reply::Appended(Ok(done))))?;
            Ok(leader.log.held_offset() > held)
        });
        match is_held.flatten() {
            // No write will end soon and wake its followers and readers.
            Ok(true) => self.advance(id, |_| {}),
            Ok(false) => {}
            Err(code) => self.refuse(append, code, to),
        }
    }

    pub(super) fn refuse_in_transaction(&self, id: PartitionId, write: Write<ReplyTo>, code: ErrorCode) {
        let Write { batch, acks, claim, turn, token } = write;
        self.refuse(Append { id, batch, acks, claim: Some(claim), turn }, code, token);
    }

    #[cold]
    fn refuse(&self, append: Append, code: ErrorCode, to: ReplyTo) {
        let answer = self.deferrals.borrow_mut().refuse(append.id, append.turn, code);
        match answer {
            Some(code) => self.reply(to, Reply::Appended(Err(code))),
            None => self.reply(to, Reply::Deferred(Box::new(Deferred::Unstored(append)))),
        }
    }

    /// The batch may have been committed, and this broker have ceased to lead, since it was sent back.
    pub(super) fn await_commit(&self, id: PartitionId, batch: Uncommitted, deadline: Duration, to: ReplyTo) {
        let answer = |to, result| self.reply(to, Reply::Appended(result));
        if let Some(Some(appended)) = self.with_partition(id, |partition| batch.committed_in(&partition.log)) {
            return answer(to, Ok(appended));
        }
        let held = self.write_to(id, |leader| leader.await_commit(self.env.now(), batch, deadline, to, answer));
        if let Err(code) = held.flatten() {
            answer(to, Err(code));
        }
    }
}
