//! Holds a transaction's first batches in a partition until the coordinator has verified that it includes the
//! partition (KIP-890). A batch that slipped in after the marker would hold readers back for ever.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use super::{Append, Leader};
use crate::env::Env;
use crate::protocol::batch::Header;
use crate::protocol::marker::{Marker, Outcome};
use crate::replica::{Context, Effect};
use crate::types::{ErrorCode, Waiter};

/// The bounds on how many retrying producers a partition remembers. Within them it has its part of their memory.
const RETRYING: (usize, usize) = (16, 1024);

/// What a Produce request says of its transaction.
#[derive(Debug, PartialEq, Eq)]
pub struct TransactionInfo {
    pub transactional_id: Arc<str>,
    /// The request adds its partitions to the transaction, which has an epoch of its own.
    pub adds: bool,
}

/// What to ask the coordinator. Its identity ties the answer to the batches that wait for it.
#[derive(Debug)]
pub struct VerificationGuard {
    pub transaction: Arc<TransactionInfo>,
    pub producer_id: i64,
    pub producer_epoch: i16,
    /// A marker has landed since, so a yes may be about a transaction that is over.
    is_void: Cell<bool>,
}

impl VerificationGuard {
    fn covers(&self, append: &Append) -> bool {
        append.batch.header.producer_epoch == self.producer_epoch
            && append.transaction.as_ref() == Some(&self.transaction)
    }
}

struct Waiting {
    guard: Rc<VerificationGuard>,
    batches: VecDeque<(Append, Waiter)>,
}

/// The batches count against the bytes that produces may have in flight, which so bound them.
pub(super) struct Unverified {
    /// By producer.
    waiting: BTreeMap<i64, Waiting>,
    /// The epoch and sequence of a new producer's batch that is to be sent again. Nothing else shows that the
    /// batches behind it must wait, since a producer without state may start at any sequence.
    retrying: BTreeMap<i64, (i16, i32)>,
    max_retrying: usize,
}

impl Unverified {
    pub fn new() -> Self {
        Self { waiting: BTreeMap::new(), retrying: BTreeMap::new(), max_retrying: RETRYING.1 }
    }

    pub fn on_marker(&self, marker: &Marker) {
        if let Some(Waiting { guard, .. }) = self.waiting.get(&marker.producer_id) {
            // A bumped epoch is that of the transaction after the one that the marker ends.
            let ended_epoch = i32::from(marker.producer_epoch) - i32::from(marker.is_v2);
            guard.is_void.update(|is_void| is_void || ended_epoch >= guard.producer_epoch.into());
        }
    }

    fn is_ahead(&self, batch: &Header) -> bool {
        let first = self.retrying.get(&batch.producer_id);
        first.is_some_and(|&(epoch, sequence)| epoch == batch.producer_epoch && sequence < batch.base_sequence)
    }

    fn expect_retry(&mut self, batch: &Header) {
        if !self.is_ahead(batch) {
            self.retrying.insert(batch.producer_id, (batch.producer_epoch, batch.base_sequence));
        }
        if self.retrying.len() > self.max_retrying {
            self.retrying.pop_first();
        }
    }
}

impl<E: Env> Leader<E> {
    pub(super) fn append_in_transaction(&mut self, append: Append, waiter: Waiter, cx: &mut Context<'_, E>) {
        let Header { producer_id, producer_epoch, .. } = append.batch.header;
        if let Some(waiting) = self.unverified.waiting.get_mut(&producer_id) {
            waiting.batches.push_back((append, waiter));
        } else if self.log.open_transaction(producer_id).is_some_and(|begun| begun.epoch == producer_epoch) {
            self.append_verified(append, waiter, cx);
        } else if self.is_fenced(producer_id, producer_epoch) {
            cx.refuse(waiter, append, ErrorCode::InvalidProducerEpoch);
        } else {
            let transaction = append.transaction.clone().expect("it is a transactional batch");
            let guard =
                Rc::new(VerificationGuard { transaction, producer_id, producer_epoch, is_void: Cell::new(false) });
            cx.emit(Effect::Verify(guard.clone()));
            self.unverified.waiting.insert(producer_id, Waiting { guard, batches: VecDeque::from([(append, waiter)]) });
        }
    }

    /// Of the batches that wait behind `guard`.
    pub fn unverified_bytes(&self, guard: &VerificationGuard) -> usize {
        let waiting = self.unverified.waiting.get(&guard.producer_id);
        waiting.map_or(0, |waiting| waiting.batches.iter().map(|(append, _)| append.batch.bytes.len()).sum())
    }

    /// Appends or refuses the batches that have waited. Any of another epoch need a verification of their own.
    pub fn on_verified(
        &mut self,
        guard: &Rc<VerificationGuard>,
        verdict: Result<(), ErrorCode>,
        cx: &mut Context<'_, E>,
    ) {
        let id = guard.producer_id;
        let mut answered = self.unverified.waiting.extract_if(id..=id, |_, waiting| Rc::ptr_eq(&waiting.guard, guard));
        let Some((_, Waiting { mut batches, .. })) = answered.next() else { return };
        let verdict = match verdict {
            _ if self.is_fenced(id, guard.producer_epoch) => Err(ErrorCode::InvalidProducerEpoch),
            Ok(()) if guard.is_void.get() => Err(ErrorCode::InvalidTxnState),
            verdict => verdict.map_err(for_producer),
        };
        let verdict = verdict.and_then(|()| self.abort_older(cx.clock, id, guard.producer_epoch));
        while let Some((append, waiter)) = batches.pop_front_if(|(append, _)| guard.covers(append)) {
            let header = append.batch.header;
            match verdict {
                Ok(()) if guard.transaction.adds && header.base_sequence != 0 && !self.knows_sequence(id) => {
                    cx.refuse(waiter, append, ErrorCode::OutOfOrderSequenceNumber);
                }
                Ok(()) => self.append_verified(append, waiter, cx),
                Err(code) => {
                    self.note_outcome(&header, Some(code));
                    cx.refuse(waiter, append, code);
                }
            }
        }
        batches.into_iter().for_each(|(append, waiter)| self.append(append, waiter, cx));
    }

    pub(super) fn fail_unverified(&mut self, code: ErrorCode, cx: &mut Context<'_, E>) {
        for (append, waiter) in std::mem::take(&mut self.unverified.waiting).into_values().flat_map(|it| it.batches) {
            self.unverified.expect_retry(&append.batch.header);
            cx.answer(waiter, Err(code));
        }
    }

    /// An earlier epoch's transaction is still open only if its marker was lost, as in an unclean election. Left so,
    /// it would be committed with the new one.
    fn abort_older(&mut self, clock: &E, producer_id: i64, epoch: i16) -> Result<(), ErrorCode> {
        let Some(begun) = self.log.open_transaction(producer_id).filter(|begun| begun.epoch < epoch) else {
            return Ok(());
        };
        let last = self.log.producers().get(producer_id).and_then(|producer| producer.marker.clone());
        let (producer_epoch, coordinator_epoch) = (begun.epoch, last.map_or(-1, |last| last.coordinator_epoch));
        let marker = Marker { producer_id, producer_epoch, coordinator_epoch, outcome: Outcome::Abort, is_v2: false };
        self.write_marker(clock, marker).map(drop)
    }

    fn knows_sequence(&self, producer_id: i64) -> bool {
        self.log.producers().get(producer_id).is_some_and(|producer| !producer.recent.is_empty())
    }

    /// Whether an earlier batch of this producer is to be sent again, and no sequence check would notice.
    pub(super) fn would_overtake(&self, batch: &Header) -> bool {
        self.unverified.is_ahead(batch) && !self.knows_sequence(batch.producer_id)
    }

    pub(super) fn note_outcome(&mut self, batch: &Header, refusal: Option<ErrorCode>) {
        match refusal {
            None => _ = self.unverified.retrying.remove(&batch.producer_id),
            Some(ErrorCode::NotEnoughReplicas | ErrorCode::ThrottlingQuotaExceeded | ErrorCode::KafkaStorageError)
                if batch.producer_id >= 0 && !self.knows_sequence(batch.producer_id) =>
            {
                self.unverified.max_retrying = self.store.producers.per_log().clamp(RETRYING.0, RETRYING.1);
                self.unverified.expect_retry(batch);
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
