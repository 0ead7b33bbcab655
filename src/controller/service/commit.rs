//! Decides commands in batches, commits each batch as one entry, and answers.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fmt::Write;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future;
use tracing::info;

use super::Term;
use super::messages::Lane;
use super::session::{Asker, Session};
use crate::controller::{self, Command, Outcome, Rejection};
use crate::env::{Env, Signal};
use crate::metadata::{Image, QuotaKind, Record};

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
    notes: Vec<String>,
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
            let Batch { records, notes, outcomes } = self.decide_batch();
            if !records.is_empty() {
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
                slice.iter().for_each(|note| info!("{note}"));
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
                let (config, earlier_notes) = (self.settings_under(&image), batch.notes.len());
                let decision = self
                    .check_support(&image, &command, asker.as_ref())
                    .and_then(|()| controller::decide(&image, &config, command, || self.env.random()));
                let outcome = decision.map(|decision| {
                    for record in &decision.records {
                        batch.notes.extend(note_of(&image, record));
                        image.replay(record);
                    }
                    batch.records.extend(decision.records);
                    batch.notes.extend(decision.notes);
                    decision.outcome
                });
                if let Some(principal) = asker.as_ref().and_then(|asker| asker.principal.as_ref()) {
                    batch.notes[earlier_notes..]
                        .iter_mut()
                        .for_each(|note| _ = write!(note, " (asked by {principal:?})"));
                }
                batch.outcomes.extend(asker.map(|asker| (asker, outcome)));
                if self.env.now() - began > TIME_PER_LANE {
                    break;
                }
            }
        }
        batch
    }
}

fn note_of(before: &Image, record: &Record) -> Option<String> {
    let name = |id| before.topic(id).map_or("", |topic| &topic.name);
    Some(match record {
        Record::TopicCreated { id, name, partitions, .. } => {
            format!("created topic {name} id={id} partitions={}", partitions.len())
        }
        Record::PartitionsAdded { topic, partitions } => {
            format!("added {} partitions to {}", partitions.len(), name(*topic))
        }
        Record::TopicConfigured { id, overrides } => format!("topic {} now has the settings {overrides:?}", name(*id)),
        Record::TopicDeleted { id } => format!("deleted topic {} id={id}", name(*id)),
        Record::BrokerConfigured { node: None, overrides } => {
            format!("all brokers now have the settings {overrides:?}")
        }
        Record::BrokerConfigured { node: Some(node), overrides } => {
            format!("broker {} now has the settings {overrides:?}", node.0)
        }
        Record::QuotasSet { entity, limits } => {
            let set = QuotaKind::ALL.into_iter().filter_map(|kind| Some((kind.key(), limits.get(kind)?)));
            format!(
                "user {:?} with client id {:?} now has the quotas {:?}",
                entity.user,
                entity.client,
                Vec::from_iter(set)
            )
        }
        Record::ControllerChanged { node, controller: Some(it) } => {
            format!("controller {} is at {}, as {:?}", node.0, it.address(), it.office)
        }
        Record::CredentialsSet { user, credentials } => {
            let mechanisms = Vec::from_iter(credentials.keys().map(|mechanism| mechanism.name()));
            format!("user {user:?} now has credentials for {mechanisms:?}")
        }
        Record::GroupConfigured { group, overrides } => format!("group {group:?} now has the settings {overrides:?}"),
        Record::LevelFinalized { level } => format!("finalized {level}"),
        Record::AclAdded { acl } => format!("added the ACL {acl}"),
        Record::AclRemoved { acl } => format!("removed the ACL {acl}"),
        _ => return None,
    })
}
