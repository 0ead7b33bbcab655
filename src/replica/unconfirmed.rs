//! Holds a transaction's first batches in a partition until the coordinator has confirmed that it includes the
//! partition (KIP-890). A batch that slipped in after the marker would hold readers back for ever.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use super::{Acks, Appended, Leader, Turn};
use crate::env::Env;
use crate::protocol::batch::Header;
use crate::protocol::marker::{Marker, Outcome};
use crate::protocol::validate::Checked;
use crate::types::ErrorCode;

/// How many such producers a partition remembers. Within this it is its part of the memory for producers.
const TURNED_AWAY: (usize, usize) = (16, 1024);

/// What a Produce request says of its transaction.
#[derive(Debug, PartialEq, Eq)]
pub struct Claim {
    pub transactional_id: Arc<str>,
    /// The request adds its partitions to the transaction, which has an epoch of its own.
    pub adds: bool,
}

pub struct Write<Token> {
    pub batch: Checked,
    pub acks: Acks,
    pub claim: Arc<Claim>,
    pub turn: Turn,
    pub token: Token,
}

/// What to ask the coordinator. `Leader::on_confirmation` takes the answer.
#[derive(Debug)]
pub struct Question {
    pub claim: Arc<Claim>,
    pub producer_id: i64,
    pub producer_epoch: i16,
    /// A marker has landed since, so a yes may be about a transaction that is over.
    is_void: Cell<bool>,
}

impl Question {
    fn covers<Token>(&self, write: &Write<Token>) -> bool {
        write.batch.header.producer_epoch == self.producer_epoch && write.claim == self.claim
    }
}

/// The batches count against the bytes that produces may have in flight, which so bound them.
pub struct Unconfirmed<Token> {
    held: BTreeMap<i64, (Rc<Question>, VecDeque<Write<Token>>)>,
    /// The epoch and sequence of a new producer's batch that is to be sent again. Nothing else shows that the
    /// batches behind it must wait, since a producer without state may start at any sequence.
    turned_away: BTreeMap<i64, (i16, i32)>,
    max_turned_away: usize,
}

impl<Token> Unconfirmed<Token> {
    pub fn new() -> Self {
        Self { held: BTreeMap::new(), turned_away: BTreeMap::new(), max_turned_away: TURNED_AWAY.1 }
    }

    pub fn on_marker(&self, marker: &Marker) {
        if let Some((question, _)) = self.held.get(&marker.producer_id) {
            // A bumped epoch is that of the transaction after the one that the marker ends.
            let ended_epoch = i32::from(marker.producer_epoch) - i32::from(marker.is_v2);
            question.is_void.update(|is_void| is_void || ended_epoch >= question.producer_epoch.into());
        }
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Token> + use<Token> {
        let writes = Vec::from_iter(std::mem::take(&mut self.held).into_values().flat_map(|(_, writes)| writes));
        writes.iter().for_each(|write| self.turn_away(&write.batch.header));
        writes.into_iter().map(|write| write.token)
    }

    /// The batches that `earlier` holds are about to be refused.
    pub fn inherit(&mut self, earlier: &mut Self) {
        self.turned_away = std::mem::take(&mut earlier.turned_away);
        earlier.held.values().flat_map(|(_, writes)| writes).for_each(|write| self.turn_away(&write.batch.header));
    }

    fn is_ahead(&self, batch: &Header) -> bool {
        let first = self.turned_away.get(&batch.producer_id);
        first.is_some_and(|&(epoch, sequence)| epoch == batch.producer_epoch && sequence < batch.base_sequence)
    }

    fn turn_away(&mut self, batch: &Header) {
        if !self.is_ahead(batch) {
            self.turned_away.insert(batch.producer_id, (batch.producer_epoch, batch.base_sequence));
        }
        if self.turned_away.len() > self.max_turned_away {
            self.turned_away.pop_first();
        }
    }
}

impl<E: Env, Token: Copy> Leader<E, Token> {
    /// Whether this producer's transaction has a batch here already, and so needs no confirming.
    pub fn is_in_transaction(&self, producer_id: i64, epoch: i16) -> bool {
        self.log.open_transaction(producer_id).is_some_and(|begun| begun.epoch == epoch)
    }

    /// As `append`, for a client's transactional batch.
    pub fn append_in_transaction(
        &mut self,
        env: &E,
        mut write: Write<Token>,
        answer: impl FnOnce(Token, Appended),
        refuse: impl FnOnce(Write<Token>, ErrorCode),
    ) -> Option<Rc<Question>> {
        let Header { producer_id, producer_epoch, .. } = write.batch.header;
        if let Some((_, writes)) = self.unconfirmed.held.get_mut(&producer_id) {
            writes.push_back(write);
        } else if self.is_in_transaction(producer_id, producer_epoch) {
            if let Err(code) = self.append(env, &mut write.batch, write.acks, write.token, answer) {
                refuse(write, code);
            }
        } else if self.is_fenced(producer_id, producer_epoch) {
            refuse(write, ErrorCode::InvalidProducerEpoch);
        } else {
            let (claim, is_void) = (write.claim.clone(), Cell::new(false));
            let question = Rc::new(Question { claim, producer_id, producer_epoch, is_void });
            self.unconfirmed.held.insert(producer_id, (question.clone(), VecDeque::from([write])));
            return Some(question);
        }
        None
    }

    /// Of the batches that wait for the answer to `question`.
    pub fn unconfirmed_bytes(&self, question: &Question) -> usize {
        let held = self.unconfirmed.held.get(&question.producer_id);
        held.map_or(0, |(_, writes)| writes.iter().map(|write| write.batch.bytes.len()).sum())
    }

    /// Appends or refuses the batches that were held. Any of another epoch raise the next question.
    pub fn on_confirmation(
        &mut self,
        env: &E,
        question: &Rc<Question>,
        verdict: Result<(), ErrorCode>,
        mut answer: impl FnMut(Token, Appended),
        mut refuse: impl FnMut(Write<Token>, ErrorCode),
    ) -> Option<Rc<Question>> {
        let id = question.producer_id;
        self.unconfirmed.held.get(&id).filter(|(asked, _)| Rc::ptr_eq(asked, question))?;
        let (_, mut writes) = self.unconfirmed.held.remove(&id)?;
        let verdict = match verdict {
            _ if self.is_fenced(id, question.producer_epoch) => Err(ErrorCode::InvalidProducerEpoch),
            Ok(()) if question.is_void.get() => Err(ErrorCode::InvalidTxnState),
            verdict => verdict.map_err(for_producer),
        };
        let verdict = verdict.and_then(|()| self.abort_older(env, id, question.producer_epoch));
        while let Some(mut write) = writes.pop_front_if(|write| question.covers(write)) {
            let header = write.batch.header;
            let admitted = match verdict {
                Ok(()) if question.claim.adds && header.base_sequence != 0 && !self.knows_sequence(id) => {
                    Err(ErrorCode::OutOfOrderSequenceNumber)
                }
                Ok(()) => self.append(env, &mut write.batch, write.acks, write.token, &mut answer),
                Err(code) => {
                    self.note_fate(&header, Some(code));
                    Err(code)
                }
            };
            if let Err(code) = admitted {
                refuse(write, code);
            }
        }
        let ask = |next, write| self.append_in_transaction(env, write, &mut answer, &mut refuse).or(next);
        writes.into_iter().fold(None, ask)
    }

    /// An earlier epoch's transaction is still open only if its marker was lost, as in an unclean election. Left so,
    /// it would be committed with the new one.
    fn abort_older(&mut self, env: &E, producer_id: i64, epoch: i16) -> Result<(), ErrorCode> {
        let Some(begun) = self.log.open_transaction(producer_id).filter(|begun| begun.epoch < epoch) else {
            return Ok(());
        };
        let last = self.log.producers().get(producer_id).and_then(|producer| producer.marker.clone());
        let (producer_epoch, coordinator_epoch) = (begun.epoch, last.map_or(-1, |last| last.coordinator_epoch));
        let marker = Marker { producer_id, producer_epoch, coordinator_epoch, outcome: Outcome::Abort, is_v2: false };
        self.admit_marker(env, marker).map(drop)
    }

    fn knows_sequence(&self, producer_id: i64) -> bool {
        self.log.producers().get(producer_id).is_some_and(|producer| !producer.recent.is_empty())
    }

    /// Whether an earlier batch of this producer is to be sent again, and no sequence check would notice.
    pub(super) fn would_overtake(&self, batch: &Header) -> bool {
        self.unconfirmed.is_ahead(batch) && !self.knows_sequence(batch.producer_id)
    }

    pub(super) fn note_fate(&mut self, batch: &Header, refusal: Option<ErrorCode>) {
        match refusal {
            None => _ = self.unconfirmed.turned_away.remove(&batch.producer_id),
            Some(ErrorCode::NotEnoughReplicas | ErrorCode::ThrottlingQuotaExceeded | ErrorCode::KafkaStorageError)
                if batch.producer_id >= 0 && !self.knows_sequence(batch.producer_id) =>
            {
                self.unconfirmed.max_turned_away = self.store.producers_per_log().clamp(TURNED_AWAY.0, TURNED_AWAY.1);
                self.unconfirmed.turn_away(batch);
            }
            Some(_) => {}
        }
    }

    fn is_fenced(&self, producer_id: i64, epoch: i16) -> bool {
        self.log.producers().get(producer_id).is_some_and(|producer| epoch < producer.epoch)
    }
}

/// Clients do not expect a coordinator's errors from Produce, but all retry after too few replicas.
fn for_producer(code: ErrorCode) -> ErrorCode {
    use ErrorCode::*;
    match code {
        ProducerFenced => InvalidProducerEpoch,
        InvalidTxnState | TransactionAbortable | InvalidProducerEpoch | InvalidProducerIdMapping | InvalidRequest => {
            code
        }
        _ => NotEnoughReplicas,
    }
}
