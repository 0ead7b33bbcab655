//! The controller's end of one broker's session.
//!
//! Metadata is never queued for a broker. Whenever its link can take more, it is sent all that it lacks by then, so a
//! slow broker costs no memory and holds up nobody.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;
use tracing::info;

use super::Term;
use super::messages::{COMMANDS_IN_FLIGHT, ToBroker, ToController};
use crate::controller::brokers::in_use_by;
use crate::controller::quorum::{Member, Status};
use crate::controller::{Command, Forwarded, Outcome, Rejection};
use crate::env::{Env, Link, Signal, timeout};
use crate::metadata::Broker;
use crate::protocol::peer;
use crate::types::codec::Codec;
use crate::types::{Id, Level, NodeId, PartitionId};

const MAX_SESSIONS: usize = 4096;

#[derive(Default)]
pub(super) struct Session {
    /// The newest that both ends support.
    pub level: Level,
    /// The index of the metadata that the broker has been sent.
    sent: Cell<Option<u64>>,
    heard_at: Cell<Duration>,
    owes_heartbeat: Cell<bool>,
    /// Commands whose outcomes have yet to leave. It bounds `outcomes`.
    unanswered: Cell<usize>,
    outcomes: RefCell<Vec<ToBroker>>,
    question: RefCell<Option<ToBroker>>,
    is_closed: Cell<bool>,
    changed: Signal,
}

impl Session {
    pub fn wake(&self) {
        self.changed.notify();
    }

    pub fn close(&self) {
        self.is_closed.set(true);
        self.wake();
    }

    pub fn ask_log_ends(&self, question: u64, ids: Vec<PartitionId>) {
        self.question.replace(Some(ToBroker::AskLogEnds { question, ids }));
        self.wake();
    }

    fn take_messages(&self) -> Vec<ToBroker> {
        let mut messages = self.outcomes.take();
        self.unanswered.set(self.unanswered.get() - messages.len());
        messages.extend(self.question.take());
        messages.extend(self.owes_heartbeat.take().then_some(ToBroker::Heartbeat {}));
        messages
    }
}

/// Who waits for a command's outcome.
pub(super) struct Caller {
    session: Rc<Session>,
    number: u64,
    /// Of the client that the broker asks for.
    pub principal: Option<Arc<str>>,
}

impl Caller {
    pub fn level(&self) -> Level {
        self.session.level
    }

    pub fn is_of(&self, session: &Rc<Session>) -> bool {
        Rc::ptr_eq(&self.session, session)
    }

    pub fn answer(self, outcome: Result<Outcome, Rejection>) {
        self.session.outcomes.borrow_mut().push(ToBroker::Outcome { number: self.number, outcome });
        self.session.wake();
    }
}

fn protocol_error(what: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what)
}

impl<E: Env> Term<E> {
    pub(super) async fn serve(self: &Rc<Self>, link: &impl Link, node: NodeId, level: Level) -> io::Result<()> {
        let identity = self.quorum.image().identity;
        let (cluster_id, incarnation) = (identity.cluster_id.clone(), identity.incarnation);
        let (applied, min_isr) = (self.quorum.applied(), self.config.default_min_isr());
        let controller = Some(self.config.node_id);
        peer::send(link, &ToBroker::Welcome { controller, cluster_id, incarnation, applied, min_isr }).await?;
        let ToController::Open { run, holds } = self.receive(link).await? else {
            return Err(protocol_error("it was never opened"));
        };
        if self.is_over.get() || self.sessions.borrow().len() >= MAX_SESSIONS || holds > Some(self.quorum.applied()) {
            return Err(io::Error::other("this controller cannot serve it"));
        }
        let session =
            Rc::new(Session { level, sent: Cell::new(holds), owes_heartbeat: Cell::new(true), ..Session::default() });
        if let Some(replaced) = self.sessions.borrow_mut().insert((node, run), session.clone()) {
            replaced.close();
        }
        self.changed.notify();

        let closed = async {
            session.changed.until(|| session.is_closed.get()).await;
            Ok(())
        };
        let end =
            future::or(closed, future::or(self.listen(link, &session, node, run), self.speak(link, &session))).await;
        self.queue.withdraw(&session);
        self.log_end_queries.withdraw(&session);
        if !session.is_closed.get() {
            self.sessions.borrow_mut().remove(&(node, run));
            self.probe(node, Duration::ZERO);
        }
        end
    }

    /// A broker that has been silent for this long is fenced already, and its link only takes room.
    async fn receive(&self, link: &impl Link) -> io::Result<ToController> {
        let patience = 2 * self.config.cluster.session_timeout;
        timeout(&self.env, patience, peer::receive(link)).await.ok_or(ErrorKind::TimedOut)?
    }

    async fn listen(self: &Rc<Self>, link: &impl Link, session: &Rc<Session>, node: NodeId, run: Id) -> io::Result<()> {
        loop {
            session.heard_at.set(self.env.now());
            self.liveness.borrow_mut().hear(node, run, self.env.now());
            match self.receive(link).await? {
                ToController::Heartbeat {} => {
                    session.owes_heartbeat.set(true);
                    session.wake();
                }
                ToController::Command { number, command } => {
                    if session.unanswered.replace(session.unanswered.get() + 1) >= 2 * COMMANDS_IN_FLIGHT {
                        return Err(protocol_error("it has too many commands in flight"));
                    }
                    self.take_command(command, Caller { session: session.clone(), number, principal: None });
                }
                ToController::LogEnds { question, ends } => {
                    self.log_end_queries.note_answer(question, (node, run), ends);
                    self.changed.notify();
                }
                ToController::Open { .. } => return Err(protocol_error("it was opened twice")),
            }
        }
    }

    fn take_command(self: &Rc<Self>, command: Command, caller: Caller) {
        match command {
            Command::Forwarded(Forwarded { principal, command }) => {
                // The controller's own commands carry these out, and their notes name nobody.
                match &*command {
                    Command::ChangeVoters(change) => info!("{principal:?} asks to change the voters: {change:?}"),
                    Command::AskUnclean(_) => info!("{principal:?} asks for unclean elections"),
                    _ => {}
                }
                self.take_command(*command, Caller { principal: Some(principal), ..caller });
            }
            Command::DescribeQuorum => caller.answer(Ok(Outcome::Quorum(self.status()))),
            Command::ChangeVoters(change) => {
                let term = self.clone();
                self.spawn(async move { caller.answer(term.change_voters(change).await.map(|()| Outcome::Done)) });
            }
            Command::AskUnclean(ids) => {
                self.log_end_queries.request(ids, caller);
                self.changed.notify();
            }
            Command::Register(new) if let Some(rival) = self.live_rival_of(&new) => {
                caller.answer(Err(in_use_by(&rival)));
            }
            command => self.queue.add(command, Some(caller)),
        }
    }

    /// The lock on its directories keeps two runs of one broker apart, but not a copy of its settings or its disks.
    fn live_rival_of(&self, new: &Broker) -> Option<Arc<Broker>> {
        let known = self.quorum.image().brokers.get(&new.id)?.clone();
        let is_same =
            known.run == new.run || (&known.endpoints, &known.directories) == (&new.endpoints, &new.directories);
        let silence = self.env.now() - self.session(known.id, known.run)?.heard_at.get();
        (!is_same && silence < self.config.cluster.session_timeout).then_some(known)
    }

    /// Brokers that are not voters follow the log too, and Kafka's tools expect them among the observers.
    pub(super) fn status(&self) -> Status {
        let mut status = self.quorum.status();
        for (&(node, _), session) in self.sessions.borrow().iter() {
            if !status.voters.iter().chain(&status.learners).any(|member| member.node == node) {
                let (matched, heard_ago) = (session.sent.get().unwrap_or(0), self.env.now() - session.heard_at.get());
                status.learners.push(Member { node, directory: Id::default(), matched, heard_ago: Some(heard_ago) });
            }
        }
        status
    }

    async fn speak(&self, link: &impl Link, session: &Session) -> io::Result<()> {
        let is_behind = || session.sent.get() != Some(self.quorum.applied());
        loop {
            let mut messages = Vec::new();
            let has_messages = || {
                messages = session.take_messages();
                !messages.is_empty() || is_behind()
            };
            session.changed.until(has_messages).await;
            if session.level < self.quorum.level() {
                return Err(io::Error::other("it does not support the finalized level"));
            }
            if is_behind() {
                let metadata = self.metadata_for(session).await;
                link.send(vec![metadata.into()]).await?;
            }
            for message in &messages {
                peer::send(link, message).await?;
            }
        }
    }

    async fn metadata_for(&self, session: &Session) -> Vec<u8> {
        let index = self.quorum.applied();
        if let Some(records) = session.sent.replace(Some(index)).and_then(|sent| self.quorum.records_after(sent)) {
            return ToBroker::Delta { index, records }.to_bytes();
        }
        let image = self.quorum.image();
        let is_large = image.is_large();
        let encode = move || ToBroker::Image { index, records: image.to_records() }.to_bytes();
        self.env.offload_if(is_large, encode).await
    }
}
