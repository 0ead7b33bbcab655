//! A shard's stock of producer ids. Blocks are committed before they are used, so no id is given twice, and taken
//! ahead of need, so that producers can start while the quorum is away.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use crate::controller::{Command, Outcome};
use crate::env::{Env, Priority, Signal, timeout};
use crate::shard::Shard;

const LOW_STOCK: i64 = 500;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// With none in stock, a client is told after this long to ask again.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct ProducerIds {
    blocks: RefCell<VecDeque<Range<i64>>>,
    changed: Signal,
}

impl ProducerIds {
    pub fn start<E: Env>(shard: &Rc<Shard<E>>) -> Rc<Self> {
        let ids = Rc::new(Self::default());
        shard.env.spawn(Priority::Data, ids.clone().restock_forever(shard.clone()));
        ids
    }

    pub async fn take(&self, env: &impl Env) -> Option<i64> {
        timeout(env, LONGEST_WAIT, self.changed.until(|| self.stock() > 0)).await?;
        self.changed.notify();
        self.blocks.borrow_mut().iter_mut().find_map(Iterator::next)
    }

    fn stock(&self) -> i64 {
        self.blocks.borrow().iter().map(|block| block.end - block.start).sum()
    }

    async fn restock_forever<E: Env>(self: Rc<Self>, shard: Rc<Shard<E>>) {
        loop {
            self.changed.until(|| self.stock() < LOW_STOCK).await;
            let Ok(Outcome::ProducerIds(block)) = shard.command(Command::TakeProducerIds).await else {
                shard.env.sleep(RETRY_PAUSE).await;
                continue;
            };
            let mut blocks = self.blocks.borrow_mut();
            blocks.retain(|block| !block.is_empty());
            blocks.push_back(block);
            self.changed.notify();
        }
    }
}
