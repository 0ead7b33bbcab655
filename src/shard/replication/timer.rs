//! One timer for all the leaders of a shard.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::Replication;
use crate::env::{Env, Signal};
use crate::replica::Partition;
use crate::shard::Shard;
use crate::types::PartitionId;

/// How late a timeout may be. A follower's high watermark is at most two of these old.
const TICK: Duration = Duration::from_millis(50);
const PARTITIONS_PER_TURN: usize = 1024;

#[derive(Default)]
pub struct Timer {
    /// The leaders that wait for something. No other is ever looked at.
    waiting: RefCell<Vec<PartitionId>>,
    started: Signal,
}

impl Timer {
    pub fn start(&self, id: PartitionId) {
        self.waiting.borrow_mut().push(id);
        self.started.notify();
    }

    pub(super) async fn run<E: Env>(shard: Rc<Shard<E>>) {
        let Replication { timer, followers, restore, .. } = &shard.replication;
        loop {
            timer.started.until(|| !timer.waiting.borrow().is_empty() || followers.owe_marks()).await;
            shard.env.sleep(TICK).await;
            followers.send_owed_marks(&shard);
            restore.note_write();
            let mut ids = timer.waiting.take();
            // A partition that was elected again is here twice.
            ids.sort_unstable();
            ids.dedup();
            for some in ids.chunks(PARTITIONS_PER_TURN) {
                some.iter().for_each(|&id| _ = shard.update(id, Partition::on_tick));
                shard.env.yield_now().await;
            }
        }
    }
}
