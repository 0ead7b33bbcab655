//! Topics that are created because a client has looked for them. The request does not depend on the controller: it
//! waits a moment for one that has been answering, which spares the client a retry, and else not at all.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;

use crate::controller::{Command, Rejection};
use crate::env::{Env, Priority, Promise, timeout};
use crate::shard::Shard;
use crate::types::ErrorCode;

const LONGEST_WAIT: Duration = Duration::from_millis(500);
/// Further topics are created when their clients ask again.
const MAX_PENDING: usize = 2048;

/// A refusal, or `None` if the topic is there or may yet be.
type Verdict = Option<Rejection>;

#[derive(Default)]
pub struct AutoCreator {
    pending: RefCell<BTreeMap<String, Rc<Promise<Verdict>>>>,
    is_controller_slow: Cell<bool>,
}

impl AutoCreator {
    /// Gives a verdict for each topic. A rejection that stands in place of a command is that topic's.
    pub async fn create<E: Env>(
        self: &Rc<Self>,
        shard: &Rc<Shard<E>>,
        topics: impl IntoIterator<Item = Result<(String, Command), Rejection>>,
    ) -> Vec<Verdict> {
        let started = topics.into_iter().map(|topic| topic.map(|(name, command)| self.start(shard, name, command)));
        let started = Vec::from_iter(started);
        if !self.is_controller_slow.get() {
            let decided = join_all(started.iter().flatten().flatten().map(|verdict| verdict.wait()));
            if timeout(&shard.env, LONGEST_WAIT, decided).await.is_none() {
                self.is_controller_slow.set(true);
            }
        }
        started.into_iter().map(|topic| topic.map_or_else(Some, |verdict| verdict?.get()?.clone())).collect()
    }

    fn start<E: Env>(
        self: &Rc<Self>,
        shard: &Rc<Shard<E>>,
        name: String,
        command: Command,
    ) -> Option<Rc<Promise<Verdict>>> {
        let mut pending = self.pending.borrow_mut();
        if pending.contains_key(&name) || pending.len() >= MAX_PENDING {
            return pending.get(&name).cloned();
        }
        let verdict = Rc::new(Promise::default());
        pending.insert(name.clone(), verdict.clone());
        let (this, outcome, promise) = (self.clone(), shard.command(command), verdict.clone());
        shard.env.spawn(Priority::Data, async move {
            let rejection = outcome.await.err().filter(|it| it.code != ErrorCode::TopicAlreadyExists);
            let has_timed_out = rejection.as_ref().is_some_and(|it| it.code == ErrorCode::RequestTimedOut);
            this.is_controller_slow.set(has_timed_out);
            this.pending.borrow_mut().remove(&name);
            promise.keep(rejection.filter(|_| !has_timed_out));
        });
        Some(verdict)
    }
}
