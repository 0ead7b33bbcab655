//! A simulated node's logs. Each answer and each read goes past the checker.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use slab::Slab;

use crate::env::Signal;
use crate::protocol::batch::Header;
use crate::replica::{Appended, Effect, Leader};
use crate::sim::effects::{answers, effects_of};
use crate::sim::executor::Sim;
use crate::sim::history::History;
use crate::storage::{Log, ReadLimit, Store, Unavailable};
use crate::types::{ErrorCode, Offset, PartitionId, Waiter};

/// What the node's tasks share.
pub struct Partitions {
    pub history: Rc<RefCell<History>>,
    pub(super) leaders: RefCell<BTreeMap<PartitionId, Leader<Sim>>>,
    /// By waiter, the header that its batch should have in the log.
    pub(super) unanswered: RefCell<Slab<Header>>,
    pub(super) answered: Signal,
    /// Produces and reads that failed.
    pub errors: Cell<usize>,
    follows: bool,
}

impl Partitions {
    pub(super) fn new(history: Rc<RefCell<History>>, follows: bool) -> Self {
        Self {
            history,
            leaders: RefCell::default(),
            unanswered: RefCell::default(),
            answered: Signal::default(),
            errors: Cell::default(),
            follows,
        }
    }

    pub fn ids(&self) -> Vec<PartitionId> {
        self.leaders.borrow().keys().copied().collect()
    }

    pub fn log(&self, id: PartitionId) -> Rc<Log> {
        self.leaders.borrow()[&id].log().clone()
    }

    pub fn store(&self, id: PartitionId) -> Rc<Store<Sim>> {
        self.leaders.borrow()[&id].store().clone()
    }

    pub(super) fn release(&self, sim: &Sim, id: PartitionId) {
        if let Some(leader) = self.leaders.borrow_mut().get_mut(&id) {
            self.answer_all(id, effects_of(sim, |cx| leader.advance(cx)));
            // A follower reports this to its leader.
            if self.follows && self.history.borrow().ledger(id).cut.is_none() {
                self.history.borrow_mut().promise(id, leader.log().durable_offset());
            }
        }
    }

    pub(super) fn answer_all(&self, id: PartitionId, effects: Vec<Effect>) {
        answers(effects).for_each(|(waiter, result)| self.answer(id, waiter, result));
    }

    fn answer(&self, id: PartitionId, waiter: Waiter, result: Result<Appended, ErrorCode>) {
        let header = self.unanswered.borrow_mut().remove(waiter.0 as usize);
        match result {
            Ok(appended) => {
                assert_eq!(appended.base_offset, header.base_offset, "{id:?} gave a batch the wrong offset");
                self.history.borrow_mut().promise(id, header.next_offset());
            }
            Err(code) => {
                assert_eq!(code, ErrorCode::KafkaStorageError, "{id:?} refused a good batch");
                self.errors.update(|count| count + 1);
            }
        }
        self.answered.notify();
    }

    /// Checks what it reads, and gives the offset to go on from.
    pub async fn read(&self, id: PartitionId, from: Offset, limit: ReadLimit) -> Result<Offset, Unavailable> {
        Ok(self.read_with_gaps(id, from, limit).await?.0)
    }

    async fn read_with_gaps(
        &self,
        id: PartitionId,
        from: Offset,
        limit: ReadLimit,
    ) -> Result<(Offset, Vec<Offset>), Unavailable> {
        let records = self.store(id).reader.read_for_client(&self.log(id), from, limit).await?;
        let (is_promise, mut history) = (!records.is_empty() && !self.follows, self.history.borrow_mut());
        let (next, gaps) = history.on_read(id, from, &records.into_pieces().concat());
        // Between replicas, batches are read before they are durable.
        if is_promise {
            history.promise(id, next);
        }
        Ok((next, gaps))
    }

    /// Shows the checker the log's start, as any response would show it to a client.
    pub fn start_offset(&self, id: PartitionId) -> Offset {
        let start = self.log(id).start_offset();
        self.history.borrow_mut().on_start(id, start);
        start
    }

    pub async fn trim(&self, id: PartitionId, start: Offset) -> Result<(), Unavailable> {
        let (store, log) = (self.store(id), self.log(id));
        self.history.borrow_mut().on_trim(id, start);
        store.cleaner.raise_start(&log, start)?;
        store.checkpoint_now().await?;
        assert!(!log.is_readable() || self.start_offset(id) >= start, "{id:?} does not start at {start}");
        Ok(())
    }

    /// Nothing may clean the log meanwhile.
    pub async fn read_all(&self, id: PartitionId) -> Result<(), Unavailable> {
        let (log, start) = (self.log(id), self.start_offset(id));
        let (mut from, mut missing) = (start, BTreeSet::new());
        if !log.is_readable() {
            return Err(Unavailable);
        }
        let limit = ReadLimit { below: log.durable_offset(), max_bytes: 1 << 20, at_least_one: true };
        let last_end = self.history.borrow().ledger(id).sent.last().map_or(start, |last| last.header.next_offset());
        while from < limit.below.min(last_end) {
            let (next, gaps) = self.read_with_gaps(id, from, limit).await?;
            assert!(next > from, "{id:?} gives nothing at {from}");
            from = next;
            missing.extend(gaps);
        }
        self.history.borrow().ledger(id).check_whole(start, &missing);
        Ok(())
    }
}
