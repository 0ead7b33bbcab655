//! The shards' side of metadata. Commands gather on the first shard, where the node takes them to the controller,
//! and from there every shard is brought up to date.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;

use super::apply::{Apply, Publish};
use super::mailbox::{Message, ReplyTo};
use super::{Change, Shard, View};
use crate::controller::{Command, Outcome, Rejection};
use crate::env::{Env, Signal};
use crate::metadata::{Image, Record};
use crate::types::ShardId;

const FIRST_SHARD: ShardId = ShardId(0);

type CommandReply = Result<Outcome, Rejection>;

#[derive(Default)]
pub struct Control {
    waiting: RefCell<VecDeque<(Command, ReplyTo<CommandReply>)>>,
    arrived: Signal,
}

impl Message for Command {
    type Reply = CommandReply;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        shard.control.waiting.borrow_mut().push_back((self, to));
        shard.control.arrived.notify();
    }
}

impl<E: Env> Shard<E> {
    /// Sends the command now. When the future ends, every shard of this node shows its effect. It ends in
    /// `RequestTimedOut` if there is no controller, or if the command's fate is unknown.
    pub fn command(self: &Rc<Self>, command: Command) -> impl Future<Output = Result<Outcome, Rejection>> + use<E> {
        self.ask(FIRST_SHARD, command)
    }

    /// On the first shard: the next command of any shard, and the way to answer it.
    pub async fn next_command(self: &Rc<Self>) -> (Command, impl FnOnce(Result<Outcome, Rejection>) + use<E>) {
        let waiting = &self.control.waiting;
        self.control.arrived.until(|| !waiting.borrow().is_empty()).await;
        let ((command, to), shard) = (waiting.borrow_mut().pop_front().expect("one has arrived"), self.clone());
        (command, move |outcome| shard.reply(to, outcome))
    }

    /// Makes every shard show `image`. `records` led to it from the last one, if they are known. One call at a time.
    pub async fn publish(self: &Rc<Self>, image: Image, records: Option<&[Record]>) {
        let mut view = View::clone(&self.view());
        let changes = view.advance(image, records);
        let shards = || (0..self.shard_count() as u16).map(ShardId);
        // A new topic may need the directory names of an old one, and its followers write as soon as they are opened.
        let is_drop = |change: &Change| matches!(change, Change::Drop(_) | Change::Leave(_));
        let (drops, rest): (Vec<Vec<_>>, Vec<_>) =
            changes.into_iter().map(|all| all.into_iter().partition(is_drop)).unzip();
        for changes in [drops, rest] {
            let changed = shards().zip(changes).filter(|(_, changes)| !changes.is_empty());
            join_all(changed.map(|(shard, changes)| self.ask(shard, Apply(changes)))).await;
        }
        // Last, or a shard could refuse a producer's first batch and then accept its second.
        let view = Arc::new(view);
        self.ask_all(|| Publish(view.clone())).await;
    }
}
