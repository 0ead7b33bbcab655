//! A leader's part in transactions: their first batches, which wait for the coordinator's word, and their markers.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use super::mailbox::{Message, ReplyTo};
use super::transactions::Verification;
use super::{AppendReply, Shard};
use crate::env::{Env, Priority, timeout};
use crate::protocol::marker::Marker;
use crate::replica::{Question, Write};
use crate::types::{ErrorCode, PartitionId};

const SLOW_CONFIRMATION: Duration = Duration::from_millis(250);
/// Or a thirty-second of the shard's memory: a quarter of what produces may have in flight.
const MOST_STALLED_BYTES: usize = 16 << 20;

/// Answered as an append is, once the marker is committed.
pub struct Mark(pub PartitionId, pub Marker);

impl Message for Mark {
    type Reply = AppendReply;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        let Self(id, marker) = self;
        let answer = |to, result| shard.reply(to, AppendReply::Done(result));
        let is_appended = shard.write_to(id, |leader| {
            let end = leader.log.next_offset();
            leader.append_marker(&shard.env, marker, to, answer);
            leader.log.next_offset() > end
        });
        match is_appended {
            Ok(true) => shard.coordinators.on_marker(shard, id, &marker),
            Ok(false) => {}
            Err(code) => answer(to, Err(code)),
        }
    }
}

impl<E: Env> Shard<E> {
    pub(super) fn append_in_transaction(self: &Rc<Self>, id: PartitionId, write: Write<ReplyTo<AppendReply>>) {
        let answer = |to, appended| self.reply(to, AppendReply::Done(Ok(appended)));
        let refuse = |write, code| self.refuse_in_transaction(id, write, code);
        let mut write = Some(write);
        match self.write_to(id, |leader| leader.append_in_transaction(&self.env, write.take()?, answer, refuse)) {
            Ok(None) => {}
            Ok(Some(question)) => self.env.spawn(Priority::Data, self.clone().ask_coordinator(id, question)),
            Err(code) => write.into_iter().for_each(|write| refuse(write, code)),
        }
    }

    /// Batches that wait for a slow coordinator must not take all the room of produces in flight. Past their allowance,
    /// their producers are told to retry.
    async fn confirm_within_allowance(
        self: &Rc<Self>,
        asked: Verification,
        question: &Question,
    ) -> Result<(), ErrorCode> {
        let (id, stalled, mut counted) = (asked.partition, &self.stalled_bytes, 0);
        let mut confirmation = pin!(self.verifier.verify(self, asked));
        loop {
            let verdict = timeout(&self.env, SLOW_CONFIRMATION, confirmation.as_mut()).await;
            stalled.update(|bytes| bytes - counted);
            if let Some(verdict) = verdict {
                return verdict;
            }
            let held =
                self.with_partition(id, |partition| Some(partition.leading()?.leader.unconfirmed_bytes(question)));
            counted = held.flatten().unwrap_or(0);
            if stalled.get() + counted > (self.config.shard_memory() / 32).min(MOST_STALLED_BYTES) {
                return Err(ErrorCode::CoordinatorNotAvailable);
            }
            stalled.update(|bytes| bytes + counted);
        }
    }

    /// A leader that steps down meanwhile answers the held batches itself.
    async fn ask_coordinator(self: Rc<Self>, partition: PartitionId, question: Rc<Question>) {
        let mut next = Some(question);
        while let Some(question) = next {
            let Question { producer_id, producer_epoch, ref claim, .. } = *question;
            let (transactional_id, adds) = (claim.transactional_id.clone(), claim.adds);
            let asked = Verification { transactional_id, producer_id, producer_epoch, partition, adds };
            let verdict = self.confirm_within_allowance(asked, &question).await;
            let answer = |to, appended| self.reply(to, AppendReply::Done(Ok(appended)));
            let refuse = |write, code| self.refuse_in_transaction(partition, write, code);
            next = self
                .with_partition(partition, |partition| {
                    let leading = partition.leading()?;
                    let verdict = if self.closing.get() { Err(ErrorCode::NotLeaderOrFollower) } else { verdict };
                    let next = leading.leader.on_confirmation(&self.env, &question, verdict, answer, refuse);
                    self.keep_time_for(leading);
                    next
                })
                .flatten();
        }
    }
}
