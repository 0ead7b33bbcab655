//! Decides commands in batches, commits each batch as one entry, and answers.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future;

use super::Term;
use super::messages::CommandClass;
use super::session::{Caller, Session};
use super::summary::Detail;
use crate::controller::{self, Command, Note, Outcome, Rejection};
use crate::env::{Env, Signal};
use crate::metadata::{Image, Record};
use crate::types::{ErrorCode, Level};

const COMMANDS_PER_TURN: usize = 256;
/// A queue's turn ends after this long. It bounds how long an urgent command waits, and the reactor too.
const TIME_PER_TURN: Duration = Duration::from_millis(5);
const NOTES_PER_TURN: usize = 256;

type Item = (Command, Option<Caller>);

/// The commands that wait. Each session has a bounded number here, and so has each of the controller's own tasks.
#[derive(Default)]
pub(super) struct CommandQueue {
    queues: [RefCell<VecDeque<Item>>; 2],
    is_rebalance_due: Cell<bool>,
    added: Signal,
}

impl CommandQueue {
    pub fn add(&self, command: Command, caller: Option<Caller>) {
        self.queues[CommandClass::of(&command) as usize].borrow_mut().push_back((command, caller));
        self.added.notify();
    }

    pub fn add_rebalance(&self) {
        self.is_rebalance_due.set(true);
        self.added.notify();
    }

    pub fn withdraw(&self, session: &Rc<Session>) {
        for queue in &self.queues {
            queue.borrow_mut().retain(|(_, caller)| !caller.as_ref().is_some_and(|caller| caller.is_of(session)));
        }
    }

    fn is_empty(&self) -> bool {
        !self.is_rebalance_due.get() && self.queues.iter().all(|queue| queue.borrow().is_empty())
    }

    fn take(&self, class: CommandClass) -> Option<Item> {
        if class == CommandClass::Admin && self.is_rebalance_due.take() {
            return Some((Command::ElectPreferred(None), None));
        }
        self.queues[class as usize].borrow_mut().pop_front()
    }
}

#[derive(Default)]
struct Batch {
    records: Vec<Record>,
    notes: Vec<(Note, Detail)>,
    outcomes: Vec<(Caller, Result<Outcome, Rejection>)>,
}

impl<E: Env> Term<E> {
    pub(super) async fn commit_until_deposed(self: &Rc<Self>) {
        let is_deposed = || self.quorum.active_term() != Some(self.number);
        loop {
            let has_work = self.queue.added.until(|| !self.queue.is_empty());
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
                self.log_end_queries.note_commit();
                self.sessions.borrow().values().for_each(|session| session.wake());
                self.changed.notify();
            }
            outcomes.into_iter().for_each(|(caller, outcome)| caller.answer(outcome));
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
        for class in [CommandClass::Urgent, CommandClass::Admin] {
            let began = self.env.now();
            for (command, caller) in std::iter::from_fn(|| self.queue.take(class)).take(COMMANDS_PER_TURN) {
                let (config, detail, mut notes) = (self.settings_under(&image), Detail::of(&command), Vec::new());
                let decision = self
                    .check_support(&image, &command, caller.as_ref())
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
                if let Some(principal) = caller.as_ref().and_then(|caller| caller.principal.as_ref()) {
                    notes.iter_mut().for_each(|note| note.attribute_to(principal));
                }
                batch.notes.extend(notes.into_iter().map(|note| (note, detail)));
                batch.outcomes.extend(caller.map(|caller| (caller, outcome)));
                if self.env.now() - began > TIME_PER_TURN {
                    break;
                }
            }
        }
        batch
    }

    /// What the rules cannot see. `image` has the commands before this one, so no registration slips past a new level.
    fn check_support(&self, image: &Image, command: &Command, caller: Option<&Caller>) -> Result<(), Rejection> {
        if caller.is_some_and(|caller| caller.level() < image.level) {
            let message = format!("{} is finalized, and this broker does not support it.", image.level);
            return Err(Rejection::new(ErrorCode::UnsupportedVersion, message));
        }
        match command {
            Command::Finalize(finalize) if finalize.level > image.level => {
                self.why_unsupported(finalize.level, image).map_or(Ok(()), |why| Err(finalize.refused(&why)))
            }
            _ => Ok(()),
        }
    }

    /// Only live links say what the nodes support: one that is down may come back as any release.
    fn why_unsupported(&self, level: Level, image: &Image) -> Option<String> {
        let brokers =
            image.brokers.values().map(|it| ("Broker", it.id, self.session(it.id, it.run).map(|it| it.level)));
        let controllers = self.quorum.levels().into_iter().map(|(node, level)| ("Controller", node, level));
        // This controller comes first: no link of its own shows more than it supports.
        controllers.chain(brokers).find_map(|(role, node, supported)| match supported {
            None => Some(format!("{role} {} is down, and may not support it: start that node.", node.0)),
            Some(supported) => {
                (supported < level).then(|| format!("{role} {} supports only up to {supported}.", node.0))
            }
        })
    }
}
