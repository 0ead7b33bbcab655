//! Carries requests and replies between shards, in batches.
//!
//! The bound is on the asking side: every message belongs to a ticket, produces take tickets only within the
//! shard's budget of bytes in flight, and any other request is alone on its connection. So a reply always has room,
//! and two busy shards never wait for each other.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_util::future::join_all;

use super::messages::{Reply, Request};
use super::subscriptions::Notice;
use super::tickets::{Ticket, Tickets};
use super::{Shard, inbox};
use crate::coordinator::Waiter;
use crate::env::{Env, Signal};
use crate::types::ShardId;

const MESSAGES_PER_TURN: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReplyTo {
    shard: ShardId,
    ticket: usize,
}

impl From<ReplyTo> for Waiter {
    fn from(to: ReplyTo) -> Self {
        Self((to.ticket as u64) << u16::BITS | u64::from(to.shard.0))
    }
}

impl From<Waiter> for ReplyTo {
    fn from(Waiter(packed): Waiter) -> Self {
        Self { shard: ShardId(packed as u16), ticket: (packed >> u16::BITS) as usize }
    }
}

enum Body {
    Request(Request),
    Reply(Reply),
    Notice(Notice),
}

pub struct Mail {
    from: ShardId,
    messages: Vec<(usize, Body)>,
}

pub struct Mailbox {
    peers: Vec<inbox::Sender<Mail>>,
    outboxes: RefCell<Vec<Vec<(usize, Body)>>>,
    has_mail: Cell<bool>,
    mail_waiting: Signal,
    tickets: Tickets,
}

impl Mailbox {
    pub fn new(peers: Vec<inbox::Sender<Mail>>) -> Self {
        let outboxes = RefCell::new(peers.iter().map(|_| Vec::new()).collect());
        Self {
            peers,
            outboxes,
            has_mail: Cell::new(false),
            mail_waiting: Signal::default(),
            tickets: Tickets::default(),
        }
    }
}

impl<E: Env> Shard<E> {
    pub fn shard_count(&self) -> usize {
        self.mailbox.peers.len()
    }

    /// Requests to one shard are handled in the order of these calls.
    pub fn ask(self: &Rc<Self>, shard: ShardId, request: Request) -> Ticket {
        let (number, ticket) = self.mailbox.tickets.issue();
        self.send(shard, number, Body::Request(request));
        ticket
    }

    pub async fn ask_all(self: &Rc<Self>, request: impl Fn() -> Request) -> Vec<Reply> {
        join_all((0..self.shard_count() as u16).map(|shard| self.ask(ShardId(shard), request()))).await
    }

    /// A ticket without a request. Whoever is given its address must answer it.
    pub(super) fn expect_reply(&self) -> (ReplyTo, Ticket) {
        let (number, ticket) = self.mailbox.tickets.issue();
        (ReplyTo { shard: self.id, ticket: number }, ticket)
    }

    pub(super) fn notify(self: &Rc<Self>, shard: ShardId, notice: Notice) {
        self.send(shard, 0, Body::Notice(notice));
    }

    pub(super) fn reply(&self, to: ReplyTo, reply: Reply) {
        if to.shard == self.id {
            self.mailbox.tickets.answer(to.ticket, reply);
        } else {
            self.queue(to.shard, to.ticket, Body::Reply(reply));
        }
    }

    fn send(self: &Rc<Self>, shard: ShardId, ticket: usize, body: Body) {
        if shard == self.id { self.deliver(shard, ticket, body) } else { self.queue(shard, ticket, body) }
    }

    fn queue(&self, shard: ShardId, ticket: usize, body: Body) {
        self.mailbox.outboxes.borrow_mut()[shard.index()].push((ticket, body));
        if !self.mailbox.has_mail.replace(true) {
            self.mailbox.mail_waiting.notify();
        }
    }

    fn deliver(self: &Rc<Self>, from: ShardId, ticket: usize, body: Body) {
        match body {
            Body::Request(request) => self.handle(request, ReplyTo { shard: from, ticket }),
            Body::Reply(reply) => self.mailbox.tickets.answer(ticket, reply),
            Body::Notice(notice) => self.hear_subscriber(notice),
        }
    }

    /// Runs after the tasks that were already runnable, so all that they send travels together.
    pub(super) async fn post_forever(self: Rc<Self>) {
        let mailbox = &self.mailbox;
        loop {
            mailbox.mail_waiting.until(|| mailbox.has_mail.replace(false)).await;
            for (peer, outbox) in mailbox.peers.iter().zip(mailbox.outboxes.borrow_mut().iter_mut()) {
                if !outbox.is_empty() {
                    let room = Vec::with_capacity(outbox.len().min(64));
                    peer.send(Mail { from: self.id, messages: std::mem::replace(outbox, room) });
                }
            }
        }
    }

    pub(super) async fn receive_forever(self: Rc<Self>, mut inbox: inbox::Receiver<Mail>) {
        loop {
            let (mut next, mut handled) = (Some(inbox.next().await), 0);
            while let Some(Mail { from, messages }) = next {
                // Appends take their time from this reading.
                self.env.now();
                for (ticket, body) in messages {
                    self.deliver(from, ticket, body);
                    handled += 1;
                    if handled % MESSAGES_PER_TURN == 0 {
                        self.env.yield_now().await;
                    }
                }
                next = inbox.try_next();
            }
        }
    }
}
