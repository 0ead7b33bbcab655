//! A condition variable for the tasks of one core.

use std::cell::RefCell;
use std::collections::HashSet;
use std::future::poll_fn;
use std::task::{Poll, Waker};

#[derive(Default)]
pub struct Signal {
    waiting: RefCell<Vec<Waker>>,
}

impl Signal {
    /// Makes every waiting task look at its condition again.
    pub fn notify(&self) {
        self.waiting.borrow_mut().drain(..).for_each(Waker::wake);
    }

    pub fn register(&self, waker: &Waker) {
        let mut waiting = self.waiting.borrow_mut();
        if waiting.last().is_some_and(|last| last.will_wake(waker)) {
            return;
        }
        // Tasks that are polled for other reasons register again. Weeding only when full keeps the cost linear.
        if waiting.len() == waiting.capacity() && waiting.len() >= 8 {
            let mut seen = HashSet::new();
            waiting.retain(|known| seen.insert((known.data(), std::ptr::from_ref(known.vtable()))));
            let len = waiting.len();
            waiting.reserve(len);
        }
        waiting.push(waker.clone());
    }

    pub async fn until(&self, mut holds: impl FnMut() -> bool) {
        poll_fn(|cx| {
            if holds() {
                return Poll::Ready(());
            }
            self.register(cx.waker());
            Poll::Pending
        })
        .await;
    }
}
