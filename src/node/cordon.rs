//! Tells the controller whether all of this broker's log directories are cordoned.

use std::rc::Rc;
use std::time::Duration;

use super::Node;
use crate::controller::{BrokerRun, Command};
use crate::env::Env;
use crate::shard::Shard;
use crate::types::Level;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

impl<E: Env> Node<E> {
    pub(super) async fn keep_cordon_known(self: Rc<Self>, first: Rc<Shard<E>>, broker: BrokerRun) {
        loop {
            let is_cordoned = self.wait_for(|| unreported_cordon(&first)).await;
            if self.command(Command::Cordon { broker, is_cordoned }).await.is_err() {
                self.env.sleep(RETRY_PAUSE).await;
            }
        }
    }
}

/// What the controller has yet to learn.
pub(super) fn unreported_cordon<E: Env>(shard: &Shard<E>) -> Option<bool> {
    let view = shard.view();
    let is_cordoned = view.config.is_wholly_cordoned();
    let is_news = is_cordoned != view.image.cordoned.contains(&view.config.node_id);
    (is_news && view.image.level >= Level::Four).then_some(is_cordoned)
}
