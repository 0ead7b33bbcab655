//! Decides commands in batches, commits each batch as one entry, and answers.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future;

use super::Term;
use super::messages::Lane;
use super::session::{Asker, Session};
use super::summary::Detail;
use crate::controller::{self, Command, Note, Outcome, Rejection};
use crate::env::{Env, Signal};
use crate::metadata::Record;

const COMMANDS_PER_LANE: usize = 256;
/// A lane's turn ends after this long. It bounds how long an urgent command waits, and the reactor too.
const TIME_PER_LANE: Duration = Duration::from_millis(5);
const NOTES_PER_TURN: usize = 256;

type Item = (Command, Option<Asker>);

/// The commands that wait. Each session has a bounded number here, and so has each of the controller's own tasks.
#[derive(Default)]
pub(super) struct Agenda {
    lanes: [RefCell<VecDeque<Item>>; 2],
    is_rebalance_due: Cell<bool>,
    added: Signal,
}

impl Agenda {
    pub fn add(&self, command: Command, asker: Option<Asker>) {
        self.lanes[Lane::of(&command) as usize].borrow_mut().push_back((command, asker));
        self.added.notify();
    }

    pub fn add_rebalance(&self) {
        self.is_rebalance_due.set(true);
        self.added.notify();
    }

    pub fn withdraw(&self, session: &Rc<Session>) {
        for lane in &self.lanes {
            lane.borrow_mut().retain(|(_, asker)| !asker.as_ref().is_some_and(|asker| asker.is_of(session)));
        }
    }

    fn is_empty(&self) -> bool {
        !self.is_rebalance_due.get() && self.lanes.iter().all(|lane| lane.borrow().is_empty())
    }

    fn take(&self, lane: Lane) -> Option<Item> {
        if lane == Lane::Admin && self.is_rebalance_due.take() {
            return Some((Command::ElectPreferred(None), None));
        }
        self.lanes[lane as usize].borrow_mut().pop_front()
    }
}

#[derive(Default)]
struct Batch {
    records: Vec<Record>,
    notes: Vec<(Note, Detail)>,
    outcomes: Vec<(Asker, Result<Outcome, Rejection>)>,
}

impl<E: Env> Term<E> {
    pub(super) async fn commit_until_deposed(self: &Rc<Self>) {
        let is_deposed = || self.quorum.active_term() != Some(self.number);
        loop {
            let has_work = self.agenda.added.until(|| !self.agenda.is_empty());
            future::or(self.quorum.changed().until(is_deposed), has_work).await;
            if is_deposed() {
                return;
            }
            let Batch { mut records, notes, outcomes } = self.decide_batch();
            if !records.is_empty() {
                records.extend(self.quorum.positions());
                if self.quorum.commit(self.number, &records).await.is_err() {
                    return;
                }
                self.watch_brokers();
                self.inquiries.note_commit();
                self.sessions.borrow().values().for_each(|session| session.wake());
                self.changed.notify();
            }
            outcomes.into_iter().for_each(|(asker, outcome)| asker.answer(outcome));
            for slice in notes.chunks(NOTES_PER_TURN) {
                slice.iter().for_each(|(note, detail)| self.log(note, *detail));
                self.env.yield_now().await;
            }
            self.env.yield_now().await;
        }
    }

    /// Each command sees the effects of those before it, though all are committed together.
    fn decide_batch(&self) -> Batch {
        let (mut image, mut batch) = (self.quorum.image(), Batch::default());
        for lane in [Lane::Urgent, Lane::Admin] {
            let began = self.env.now();
            for (command, asker) in std::iter::from_fn(|| self.agenda.take(lane)).take(COMMANDS_PER_LANE) {
                let (config, detail, mut notes) = (self.settings_under(&image), Detail::of(&command), Vec::new());
                let decision = self
                    .check_support(&image, &command, asker.as_ref())
                    .and_then(|()| controller::decide(&image, &config, command, || self.env.random()));
                let outcome = decision.map(|decision| {
                    for record in &decision.records {
                        notes.extend(Note::of_record(&image, record));
                        image.replay(record);
                    }
                    batch.records.extend(decision.records);
                    notes.extend(decision.notes);
                    decision.outcome
                });
                if let Some(principal) = asker.as_ref().and_then(|asker| asker.principal.as_ref()) {
                    notes.iter_mut().for_each(|note| note.attribute_to(principal));
                }
                batch.notes.extend(notes.into_iter().map(|note| (note, detail)));
                batch.outcomes.extend(asker.map(|asker| (asker, outcome)));
                if self.env.now() - began > TIME_PER_LANE {
                    break;
                }
            }
        }
        batch
    }
}
