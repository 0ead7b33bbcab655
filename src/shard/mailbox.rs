//! Carries messages and replies between shards, in batches.
//!
//! The bound is on the asking side: every message belongs to a ticket, produces take tickets only within the
//! shard's budget of bytes in flight, and any other request is alone on its connection. So a reply always has room,
//! and two busy shards never wait for each other.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::rc::Rc;

use futures_util::future::join_all;

use super::envelope::{AnyMessage, AnyReply};
use super::subscriptions::Notice;
use super::tickets::{Ticket, Tickets};
use super::{Shard, inbox};
use crate::env::{Env, Priority, Signal};
use crate::types::{ShardId, Waiter};

const MESSAGES_PER_TURN: usize = 1024;

/// What one shard asks of another, or of itself. Each is declared beside the code that handles it.
pub trait Message: Send + Sized + 'static {
    type Reply: Send + 'static;

    /// Runs on arrival, so that messages take effect in order. `to` must get one reply, now or later.
    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>);

    /// Only the messages of produces and fetches replace this, to save the allocation.
    fn seal<E: Env>(self) -> AnyMessage {
        AnyMessage::boxed::<E>(self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    shard: ShardId,
    ticket: usize,
}

/// The address of a ticket that waits for an `R`.
pub struct ReplyTo<R>(Address, PhantomData<fn(R)>);

impl<R> ReplyTo<R> {
    pub(super) fn new(address: Address) -> Self {
        Self(address, PhantomData)
    }
}

impl<R> Copy for ReplyTo<R> {}

impl<R> Clone for ReplyTo<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> From<ReplyTo<R>> for Waiter {
    fn from(ReplyTo(to, _): ReplyTo<R>) -> Self {
        Self((to.ticket as u64) << u16::BITS | u64::from(to.shard.0))
    }
}

impl<R> From<Waiter> for ReplyTo<R> {
    fn from(Waiter(packed): Waiter) -> Self {
        Self::new(Address { shard: ShardId(packed as u16), ticket: (packed >> u16::BITS) as usize })
    }
}

enum Body {
    Message(AnyMessage),
    Reply(AnyReply),
    Notice(Notice),
}

pub struct Mail {
    from: ShardId,
    messages: Vec<(usize, Body)>,
}

#[derive(Default)]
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
        Self { peers, outboxes, ..Self::default() }
    }
}

impl<E: Env> Shard<E> {
    pub fn shard_count(&self) -> usize {
        self.mailbox.peers.len()
    }

    /// Messages to one shard are handled in the order of these calls.
    pub fn ask<M: Message>(self: &Rc<Self>, shard: ShardId, message: M) -> Ticket<M::Reply> {
        let (number, ticket) = self.mailbox.tickets.issue();
        self.send(shard, number, Body::Message(message.seal::<E>()));
        ticket
    }

    pub async fn ask_all<M: Message>(self: &Rc<Self>, message: impl Fn() -> M) -> Vec<M::Reply> {
        join_all((0..self.shard_count() as u16).map(|shard| self.ask(ShardId(shard), message()))).await
    }

    /// A ticket without a message. Whoever is given its address must answer it.
    pub(super) fn expect_reply<R>(&self) -> (ReplyTo<R>, Ticket<R>) {
        let (number, ticket) = self.mailbox.tickets.issue();
        (ReplyTo::new(Address { shard: self.id, ticket: number }), ticket)
    }

    pub(super) fn notify(self: &Rc<Self>, shard: ShardId, notice: Notice) {
        self.send(shard, 0, Body::Notice(notice));
    }

    pub(super) fn reply<R: Send + 'static>(&self, ReplyTo(to, _): ReplyTo<R>, reply: R) {
        let reply = AnyReply::new(reply);
        if to.shard == self.id {
            self.mailbox.tickets.answer(to.ticket, reply);
        } else {
            self.queue(to.shard, to.ticket, Body::Reply(reply));
        }
    }

    /// Replies with what `work` gives, from a task of its own.
    pub(super) fn answer_later<R: Send + 'static>(
        self: &Rc<Self>,
        priority: Priority,
        to: ReplyTo<R>,
        work: impl AsyncFnOnce(&Rc<Self>) -> R + 'static,
    ) {
        let shard = self.clone();
        self.env.spawn(priority, async move {
            let reply = work(&shard).await;
            shard.reply(to, reply);
        });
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
            Body::Message(message) => message.handle(self, Address { shard: from, ticket }),
            Body::Reply(reply) => self.mailbox.tickets.answer(ticket, reply),
            Body::Notice(notice) => self.subscriptions.on_notice(notice),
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
