//! Notices a disk that hangs without failing, with no timer for each write.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use slab::Slab;
use tracing::{error, info};

use super::Context;
use crate::env::{Env, Signal};

/// It counts ticks and not time, so that a process that was paused does not blame its disk.
const TICKS_PER_TIMEOUT: u64 = 10;

#[derive(Default)]
pub struct Stalls {
    /// The tick in which each unfinished call began.
    calls: RefCell<Slab<u64>>,
    ticks: Cell<u64>,
    began: Signal,
    is_stalled: Cell<bool>,
}

struct Call<'a>(&'a Stalls, usize);

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.0.calls.borrow_mut().remove(self.1);
    }
}

impl Stalls {
    pub fn is_stalled(&self) -> bool {
        self.is_stalled.get()
    }

    pub async fn watch<T>(&self, io: impl Future<Output = T>) -> T {
        let _call = Call(self, self.calls.borrow_mut().insert(self.ticks.get()));
        self.began.notify();
        io.await
    }

    pub(super) async fn watch_forever<E: Env>(cx: Rc<Context<E>>) {
        let (stalls, timeout) = (&cx.stalls, cx.tuning.stall_timeout);
        loop {
            stalls.began.until(|| stalls.is_stalled() || !stalls.calls.borrow().is_empty()).await;
            cx.env.sleep(timeout / TICKS_PER_TIMEOUT as u32).await;
            stalls.ticks.update(|ticks| ticks + 1);
            let is_overdue = |(_, began): (usize, &u64)| stalls.ticks.get() - began > TICKS_PER_TIMEOUT;
            let is_stalled = stalls.calls.borrow().iter().any(is_overdue);
            if stalls.is_stalled.replace(is_stalled) == is_stalled {
                continue;
            }
            let (shard, dir) = (cx.shard.0, cx.root.display());
            if is_stalled {
                error!(
                    "a read or write in {dir} has not ended within log.dir.stall.timeout.ms. Until it does, shard \
                     {shard} refuses writes there and leaves its partitions to other replicas"
                );
            } else {
                info!("the disk of {dir} answers again, and shard {shard} takes writes");
            }
            cx.health_changed.notify();
        }
    }
}
