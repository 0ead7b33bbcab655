//! A value that one task gives once, and that others of the same core wait for.

use std::cell::OnceCell;

use super::Signal;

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
