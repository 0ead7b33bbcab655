//! A leader's part in transactions: their first batches, which wait for the coordinator's word, and their markers.

use std::rc::Rc;

use super::mailbox::ReplyTo;
use super::transactions::Confirmation;
use super::{Reply, Shard};
use crate::env::{Env, Rank};
use crate::protocol::marker::Marker;
use crate::replica::{Question, Write};
use crate::types::{ErrorCode, PartitionId};

impl<E: Env> Shard<E> {
    pub(super) fn mark(self: &Rc<Self>, id: PartitionId, marker: Marker, to: ReplyTo) {
        let answer = |to, result| self.reply(to, Reply::Appended(result));
        let is_appended = self.write_to(id, |leader| {
            let end = leader.log.next_offset();
            leader.append_marker(&self.env, marker, to, answer);
            leader.log.next_offset() > end
        });
        match is_appended {
            Ok(true) => self.show_marker(id, &marker),
            Ok(false) => {}
            Err(code) => answer(to, Err(code)),
        }
    }

    pub(super) fn append_in_transaction(self: &Rc<Self>, id: PartitionId, write: Write<ReplyTo>) {
        let answer = |to, appended| self.reply(to, Reply::Appended(Ok(appended)));
        let refuse = |write, code| self.refuse_in_transaction(id, write, code);
        let mut write = Some(write);
        match self.write_to(id, |leader| leader.append_in_transaction(&self.env, write.take()?, answer, refuse)) {
            Ok(None) => {}
            Ok(Some(question)) => self.env.spawn(Rank::Data, self.clone().ask_coordinator(id, question)),
            Err(code) => write.into_iter().for_each(|write| refuse(write, code)),
        }
    }

    /// A leader that steps down meanwhile answers the held batches itself.
    async fn ask_coordinator(self: Rc<Self>, partition: PartitionId, question: Rc<Question>) {
        let mut next = Some(question);
        while let Some(question) = next {
            let Question { producer_id, producer_epoch, ref claim, .. } = *question;
            let (transactional_id, adds) = (claim.transactional_id.clone(), claim.adds);
            let verdict =
                self.confirm(Confirmation { transactional_id, producer_id, producer_epoch, partition, adds }).await;
            let answer = |to, appended| self.reply(to, Reply::Appended(Ok(appended)));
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
