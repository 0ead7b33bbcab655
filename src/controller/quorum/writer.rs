//! Puts what Raft has decided on disk, and only then lets it out. Raft goes on meanwhile, so a slow disk delays
//! commits but no heartbeat.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use raft::StateRole;
use raft::eraftpb::{Entry, Message, MessageType};
use tracing::{info, warn};

use super::Quorum;
use super::election::step_down;
use super::memory::Applied;
use super::wal::{Snapshot, Update, Vote, Wal};
use crate::env::{Env, Signal};
use crate::metadata::Image;
use crate::storage::StorageError;
use crate::types::codec::Malformed;
use crate::types::level::unsupported;

/// Past this many answers that wait for the disk, no link is read.
const MAX_HELD_MESSAGES: usize = 256;
const RETRY_WRITE: Duration = Duration::from_millis(100);

/// What the next write covers.
#[derive(Default)]
struct Round {
    /// The number of the last `Ready` in it, if there is one.
    number: Option<u64>,
    must_write: bool,
    entries: Vec<Entry>,
    held: Vec<Message>,
    /// They wait for the write that records their commit. Raft could do without that write, but it vouches for the
    /// one before, so that damage to an applied entry is never taken for a torn tail.
    committed: Vec<Entry>,
}

#[derive(Default)]
pub struct Writer {
    next: RefCell<Round>,
    busy_since: Cell<Option<Duration>>,
    /// A snapshot that Raft has taken, until it is on disk. Nothing else may reach Raft meanwhile.
    incoming: RefCell<Option<Applied>>,
    has_work: Signal,
}

impl Writer {
    pub fn is_installing(&self) -> bool {
        self.incoming.borrow().is_some()
    }

    pub fn busy_since(&self) -> Option<Duration> {
        self.busy_since.get()
    }

    pub fn incoming_image(&self) -> Option<Image> {
        self.incoming.borrow().as_ref().map(|snapshot| snapshot.image.clone())
    }

    pub fn takes_message(&self) -> bool {
        !self.is_installing() && self.next.borrow().held.len() < MAX_HELD_MESSAGES
    }

    /// A membership change that was applied after a snapshot which already has it would undo later ones.
    pub fn takes_snapshot(&self) -> bool {
        self.busy_since.get().is_none() && self.next.borrow().number.is_none()
    }

    pub fn install(&self, snapshot: Applied) {
        self.incoming.replace(Some(snapshot));
    }

    pub fn wake(&self) {
        self.has_work.notify();
    }

    /// Drops all that waits to be written.
    pub fn forget(&self) {
        self.next.take();
        self.incoming.take();
    }
}

impl<E: Env> Quorum<E> {
    /// Takes all that Raft has for us.
    pub(super) fn process_ready(&self) {
        let mut node = self.node.borrow_mut();
        if !node.has_ready() || !self.takes_part() {
            return;
        }
        let (mut ready, mut round) = (node.ready(), self.writer.next.borrow_mut());
        let promises_nothing = |message: &Message| message.msg_type == MessageType::MsgHeartbeatResponse;
        let (free, held): (Vec<_>, Vec<_>) = ready.take_persisted_messages().into_iter().partition(promises_nothing);
        ready.take_messages().into_iter().chain(free).for_each(|message| self.post(message, &node.store().applied));
        round.held.extend(held);
        if let Some(snapshot) = node.snap().map(|snapshot| snapshot.get_metadata().clone()) {
            node.mut_store().start_after(snapshot.index, snapshot.term);
        }
        round.must_write |= ready.hs().is_some() || ready.must_sync();
        for entry in ready.take_entries() {
            round.entries.push(entry.clone());
            assert!(node.mut_store().append(entry), "Raft's entries follow its log");
        }
        round.committed.extend(ready.take_committed_entries());
        round.number = Some(ready.number());
        if ready.ss().is_some() {
            self.changed.notify();
        }
        node.advance_append_async(ready);
        self.writer.has_work.notify();
    }

    pub(super) async fn write_until_failure(self: Rc<Self>, mut wal: Wal<E>) {
        let writer = &self.writer;
        loop {
            writer.has_work.until(|| writer.next.borrow().number.is_some() || self.is_outdated.get()).await;
            if self.is_outdated.get() {
                match self.take_new_identity(&mut wal).await {
                    Ok(()) => continue,
                    Err(error) => return self.fail_on_disk(&error),
                }
            }
            let mut round = writer.next.take();
            writer.busy_since.set(Some(self.env.now()));
            let written = if round.must_write { self.write(&mut wal, &mut round).await } else { Ok(()) };
            if let Err(error) = written.and_then(|()| self.finish(round).map_err(|error| wal.damaged(error))) {
                return self.fail_on_disk(&error);
            }
            if self.level() > self.settings.max_level {
                return self.fail(unsupported(self.level(), self.settings.max_level));
            }
            writer.busy_since.set(None);
            self.add_expected_peers();
            self.process_ready();
            self.changed.notify();
        }
    }

    fn fail_on_disk(&self, error: &StorageError) {
        self.has_failed_disk.set(true);
        self.fail(format!("the metadata log has failed: {error}"));
    }

    async fn write(&self, wal: &mut Wal<E>, round: &mut Round) -> Result<(), StorageError> {
        let state = self.node.borrow().raft.hard_state();
        let vote = Vote { term: state.term, candidate: state.vote, commit: state.commit };
        let incoming = self.writer.incoming.borrow().clone();
        if incoming.is_none() && !wal.wants_snapshot(self.level()) {
            let update = Update { vote, entries: std::mem::take(&mut round.entries) };
            return self.with_room(async || wal.append(&update).await).await;
        }
        // Memory holds just what is on disk and this round, so a snapshot of it takes the place of the write.
        let applied = incoming.unwrap_or_else(|| self.with_applied(Applied::clone));
        let entries = self.node.borrow().store().after(applied.index).into_iter().flatten().cloned().collect();
        let level = applied.image.level;
        let state = self.env.offload_if(applied.image.is_large(), move || applied.pack()).await;
        let snapshot = Snapshot { own: self.own.get(), state, rest: Update { vote, entries } };
        self.with_room(async || wal.restart(&snapshot, level, self.settings.snapshot_slack).await).await
    }

    /// A full disk is treated like one that hangs. Each attempt writes all its bytes anew.
    pub(super) async fn with_room(
        &self,
        mut write: impl AsyncFnMut() -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        let mut has_waited = false;
        loop {
            match write().await {
                Err(error) if error.is_lack_of_room() => {
                    if !std::mem::replace(&mut has_waited, true) {
                        warn!("the metadata log waits until there is room for {error}");
                    }
                    self.env.sleep(RETRY_WRITE).await;
                }
                outcome => return outcome,
            }
        }
    }

    fn finish(&self, round: Round) -> Result<(), Malformed> {
        let mut node = self.node.borrow_mut();
        round.number.into_iter().for_each(|number| node.on_persist_ready(number));
        round.held.into_iter().for_each(|message| self.post(message, &node.store().applied));
        if let Some(snapshot) = self.writer.incoming.take() {
            if snapshot.index > 1 {
                info!("the metadata log continues from a snapshot at index {}", snapshot.index);
            }
            node.mut_store().applied = snapshot;
        }
        for entry in &round.committed {
            let applied = &mut node.mut_store().applied;
            if let Some(change) = applied.apply(entry)? {
                applied.membership.is_sound().then_some(()).ok_or(Malformed)?;
                node.apply_conf_change(&change.for_raft()).or(Err(Malformed))?;
                info!("{}", change.describe());
                // It was elected before it knew that its vote was gone. raft-rs would let it go on leading.
                if node.raft.state == StateRole::Leader && !node.raft.promotable() {
                    step_down(&mut node.raft);
                }
            }
        }
        let index = node.store().applied.index;
        node.advance_apply_to(index);
        node.mut_store().trim(self.settings.snapshot_slack as usize);
        Ok(())
    }
}
