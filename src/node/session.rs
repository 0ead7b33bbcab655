//! The broker's end of its session: heartbeats and commands go up, and metadata, outcomes and questions come down.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Duration;

use futures_lite::{FutureExt, future};
use tracing::{info, warn};

use super::metadata_cache::MetadataUpdate;
use super::search::ControllerLink;
use super::{Node, NodeError};
use crate::controller::service::messages::{ToBroker, ToController};
use crate::controller::{BrokerRun, Command, Outcome, Rejection};
use crate::env::{Backoff, Env, Link, timeout};
use crate::metadata::{Image, Record};
use crate::protocol::peer;
use crate::types::codec::Codec;
use crate::types::level::unsupported;
use crate::types::{ErrorCode, Id, Level, NodeId, PartitionId};

const REMINDERS: Backoff = Backoff::from_millis(2000, 60_000);
/// Keeps a controller that ends every session at once from being asked without a pause.
const SHORTEST_SESSION: Duration = Duration::from_millis(50);
const EXPIRY_INTERVAL: Duration = Duration::from_millis(100);
/// More than this is decoded or replayed on an ordinary thread.
const INLINE_BYTES: usize = 256 << 10;
const DIVERGED: &str = "the controller's metadata has another history than ours: was it restored from a backup?";

#[derive(Default)]
struct Session {
    level: Level,
    /// When the controller last said something, if it has since its welcome.
    heard_at: Cell<Option<Duration>>,
    question: RefCell<Option<(u64, Vec<PartitionId>)>>,
    answer: RefCell<Option<ToController>>,
}

impl<E: Env> Node<E> {
    /// Sends a command of the node's own.
    pub(super) async fn command(&self, command: Command) -> Result<Outcome, Rejection> {
        let outcome = Rc::new(Cell::new(None));
        let slot = outcome.clone();
        self.commands.borrow_mut().add(command, Box::new(move |result| slot.set(Some(result))), self.env.now());
        self.changed.notify();
        self.wait_for(|| outcome.take()).await
    }

    /// Sends it again for as long as it times out.
    pub(super) async fn command_until_answered(&self, command: Command) -> Result<Outcome, Rejection> {
        loop {
            match self.command(command.clone()).await {
                Err(rejection) if rejection.code == ErrorCode::RequestTimedOut => {}
                outcome => return outcome,
            }
        }
    }

    pub(super) async fn expire_commands(self: Rc<Self>) {
        loop {
            self.changed.until(|| !self.commands.borrow().is_empty()).await;
            self.env.sleep(EXPIRY_INTERVAL).await;
            self.commands.borrow_mut().expire(self.env.now());
            self.changed.notify();
        }
    }

    pub(super) async fn keep_session(self: Rc<Self>) {
        let mut successor = None;
        loop {
            let ControllerLink { controller, link, level } = match successor.take() {
                Some(contact) => contact,
                None => self.find_controller(None).or(self.explain_wait()).await,
            };
            info!("following controller {}", controller.0);
            self.search_errors.take();
            self.commands.borrow_mut().on_session_opened();
            let (session, began) = (Session { level, ..Session::default() }, self.env.now());
            let talk = async { self.talk(&link, &session).await.map(|never| match never {}) };
            match talk.or(self.watch_for_silence(controller, &session)).await {
                Ok(contact) => successor = Some(contact),
                Err(error) => info!("the session with controller {} has ended: {error}", controller.0),
            }
            drop(link);
            self.commands.borrow_mut().on_session_ended(self.env.now());
            self.changed.notify();
            self.env.sleep(SHORTEST_SESSION.saturating_sub(self.env.now() - began)).await;
        }
    }

    async fn explain_wait<T>(&self) -> T {
        let mut intervals = REMINDERS;
        loop {
            self.env.sleep(intervals.next_pause()).await;
            warn!("waiting for an active controller, which takes most of the voters: {}", self.describe_search());
        }
    }

    /// Several must fit in a timeout, whatever the settings, or there would be no time to find another controller.
    fn heartbeat_interval(&self) -> Duration {
        self.config.cluster.heartbeat_interval.min(self.config.cluster.session_timeout / 4)
    }

    /// Once a heartbeat is overdue, looks for a successor among the other voters. The session is given up only
    /// later, since that leaves the fate of its commands unknown, but still in time to open another before a fence.
    async fn watch_for_silence(&self, controller: NodeId, session: &Session) -> io::Result<ControllerLink<E>> {
        let (began, overdue) = (self.env.now(), self.heartbeat_interval() * 3 / 2);
        loop {
            let heard_at = session.heard_at.get();
            let has_spoken = || session.heard_at.get() != heard_at;
            self.env.sleep((heard_at.unwrap_or(began) + overdue).saturating_sub(self.env.now())).await;
            if has_spoken() {
                continue;
            }
            // Counted from now, since the silence so far may have been a pause of this process. The first message
            // gets longer: it may be the image of a large cluster.
            let session_timeout = self.config.cluster.session_timeout;
            let patience = if heard_at.is_some() { session_timeout * 2 / 3 - overdue } else { 2 * session_timeout };
            let speaks = async {
                self.changed.until(has_spoken).await;
                None
            };
            let successor = async { Some(self.find_controller(Some(controller)).await) };
            match timeout(&self.env, patience, speaks.or(successor)).await {
                Some(Some(contact)) => return Ok(contact),
                None if controller != self.config.node_id => {
                    return Err(io::Error::new(ErrorKind::TimedOut, "the controller is silent"));
                }
                _ => {}
            }
        }
    }

    async fn talk(&self, link: &impl Link, session: &Session) -> io::Result<Infallible> {
        let holds = self.metadata.borrow().index();
        peer::send(link, &ToController::Open { run: self.run, holds }).await?;
        self.listen(link, session).or(self.speak(link, session)).or(self.answer_questions(session)).await
    }

    async fn speak(&self, link: &impl Link, session: &Session) -> io::Result<Infallible> {
        let mut heartbeat_at = self.env.now() + self.heartbeat_interval();
        loop {
            let next = self.wait_for(|| session.answer.take().or_else(|| self.commands.borrow_mut().next_to_send()));
            let left = heartbeat_at.saturating_sub(self.env.now());
            let message = if left.is_zero() { None } else { timeout(&self.env, left, next).await };
            if message.is_none() {
                heartbeat_at = self.env.now() + self.heartbeat_interval();
            }
            match message.unwrap_or(ToController::Heartbeat {}) {
                ToController::Command { number, command } => match command.spoken_at(session.level) {
                    Ok(command) => peer::send(link, &ToController::Command { number, command }).await?,
                    Err(rejection) => self.take_outcome(number, Err(rejection)),
                },
                message => peer::send(link, &message).await?,
            }
        }
    }

    async fn listen(&self, link: &impl Link, session: &Session) -> io::Result<Infallible> {
        loop {
            let frame = link.receive().await?;
            session.heard_at.set(Some(self.env.now()));
            let is_large = frame.len() > INLINE_BYTES;
            match self.env.offload_if(is_large, move || ToBroker::from_bytes(&frame)).await? {
                ToBroker::Heartbeat {} => {}
                ToBroker::Image { index, records } => self.replay(index, records, false, is_large).await?,
                ToBroker::Delta { index, records } => self.replay(index, records, true, is_large).await?,
                ToBroker::Outcome { number, outcome } => self.take_outcome(number, outcome),
                ToBroker::AskLogEnds { question, ids } => drop(session.question.replace(Some((question, ids)))),
                ToBroker::Welcome { .. } | ToBroker::Standby { .. } => return Err(ErrorKind::InvalidData.into()),
            }
            self.changed.notify();
        }
    }

    fn take_outcome(&self, number: u64, outcome: Result<Outcome, Rejection>) {
        let (metadata, mut commands) = (self.metadata.borrow(), self.commands.borrow_mut());
        commands.on_outcome(number, outcome, metadata.index().unwrap_or(0));
        // Until the shards are attached, only the start-up itself asks, and it cannot wait for them.
        let published = if self.first_shard.get().is_some() { metadata.published() } else { metadata.index() };
        commands.on_published(published.unwrap_or(0));
        self.changed.notify();
    }

    async fn replay(&self, index: u64, records: Vec<Record>, is_delta: bool, is_large: bool) -> io::Result<()> {
        let held = self.metadata.borrow().index();
        if held > Some(index) || is_delta && held.is_none() {
            return Err(io::Error::new(ErrorKind::InvalidData, "its metadata does not follow ours"));
        }
        let mut image = if is_delta { self.metadata.borrow().image().clone() } else { Image::default() };
        let replay = move || {
            image.replay_checked(&records).ok()?;
            Some(MetadataUpdate { image, index, records: is_delta.then_some(records) })
        };
        let update = self.env.offload_if(is_large, replay).await.ok_or_else(|| DIVERGED.to_owned());
        match update.and_then(|update| self.check_registration(&update.image).map(|()| update)) {
            Ok(update) => self.metadata.borrow_mut().advance(update),
            // The shards must not act on it, and the process is about to end.
            Err(why) => {
                self.fail(NodeError::Refused(why));
                future::pending().await
            }
        }
        Ok(())
    }

    fn check_registration(&self, image: &Image) -> Result<(), String> {
        if image.level > self.config.cluster.max_level {
            return Err(unsupported(image.level, self.config.cluster.max_level));
        }
        if image.level < Level::OLDEST {
            return Err(format!(
                "the cluster is at {}, and a rolling upgrade starts from {}: finalize that on the old release, or \
                 stop all nodes and start them on this one",
                image.level,
                Level::OLDEST
            ));
        }
        let Some(broker @ BrokerRun { node, .. }) = self.registration.get() else { return Ok(()) };
        let unregistered = || format!("broker {} has been unregistered, or else {DIVERGED}", node.0);
        let registered = image.brokers.get(&node).ok_or_else(unregistered)?;
        if registered.run == self.run {
            return self.check_run_has_not_gone_back(broker, image);
        }
        if registered.run == Id::default() {
            return Err("the quorum has been recovered from one voter: start this broker again".to_owned());
        }
        let address = registered.endpoints.first().map(|e| format!(" at {}:{}", e.host, e.port)).unwrap_or_default();
        Err(format!("another process{address} has registered with node.id {}, and replaces this one", node.0))
    }

    async fn answer_questions(&self, session: &Session) -> io::Result<Infallible> {
        loop {
            let (question, ids) = self.wait_for(|| session.question.take()).await;
            // Until the shards know that a partition has no leader, its log may still grow.
            let index = self.metadata.borrow().index();
            let shard =
                self.wait_for(|| self.first_shard.get().filter(|_| self.metadata.borrow().published() >= index)).await;
            session.answer.replace(Some(ToController::LogEnds { question, ends: shard.log_ends(ids).await }));
            self.changed.notify();
        }
    }
}
