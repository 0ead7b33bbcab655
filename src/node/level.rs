//! Keeps the cluster's level in each of this node's directories, where a release that lacks it looks first.

use std::rc::Rc;

use super::Node;
use crate::env::{Env, Signal};
use crate::types::Level;

impl<E: Env> Node<E> {
    /// Begins once the directories have their identities. `changed` is notified when `level` may have risen.
    pub(super) async fn keep_level_marked(&self, changed: &Signal, level: impl Fn() -> Level) {
        let mut marked = Level::default();
        while marked < Level::LATEST {
            changed.until(|| level() > marked).await;
            marked = level();
            self.directories.mark(&self.env, marked).await;
        }
    }

    pub(super) async fn mark_brokers_level(self: Rc<Self>) {
        self.keep_level_marked(&self.changed, || self.metadata.borrow().image().level).await;
    }
}
