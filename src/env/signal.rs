//! How the tasks of one core wait for each other.

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::future::poll_fn;
use std::task::{Poll, Waker};

/// A condition variable.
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

/// A value that one task gives once, and that others wait for.
pub struct Promise<T> {
    value: OnceCell<T>,
    kept: Signal,
}

impl<T> Default for Promise<T> {
    fn default() -> Self {
        Self { value: OnceCell::new(), kept: Signal::default() }
    }
}

impl<T> Promise<T> {
    /// Only the first value counts.
    pub fn keep(&self, value: T) {
        _ = self.value.set(value);
        self.kept.notify();
    }

    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    pub async fn wait(&self) -> &T {
        self.kept.until(|| self.get().is_some()).await;
        self.get().expect("the wait ends only with a value")
    }
}
