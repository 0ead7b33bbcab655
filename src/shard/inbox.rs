//! A lock-free queue into a shard from other threads. Its users bound it, each by its own rule.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use concurrent_queue::ConcurrentQueue;
use futures_util::task::AtomicWaker;

struct Shared<T> {
    queue: ConcurrentQueue<T>,
    reader: AtomicWaker,
}

pub struct Sender<T>(Arc<Shared<T>>);

pub struct Receiver<T>(Arc<Shared<T>>);

pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let shared = Arc::new(Shared { queue: ConcurrentQueue::unbounded(), reader: AtomicWaker::new() });
    (Sender(shared.clone()), Receiver(shared))
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Sender<T> {
    pub fn send(&self, item: T) {
        assert!(self.0.queue.push(item).is_ok(), "an inbox is never closed");
        self.0.reader.wake();
    }
}

impl<T> Receiver<T> {
    pub fn try_next(&mut self) -> Option<T> {
        self.0.queue.pop().ok()
    }

    pub async fn next(&mut self) -> T {
        poll_fn(|cx| {
            let item = self.try_next().or_else(|| {
                self.0.reader.register(cx.waker());
                self.try_next()
            });
            item.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
