//! Counts the bytes of buffers for as long as anyone, on any thread, holds a part of them.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

#[derive(Default)]
pub struct HeldBytes(Arc<AtomicUsize>);

impl HeldBytes {
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub fn count(&self, buffer: Bytes) -> Bytes {
        self.0.fetch_add(buffer.len(), Relaxed);
        Bytes::from_owner(Counted(buffer, self.0.clone()))
    }
}

struct Counted(Bytes, Arc<AtomicUsize>);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.len(), Relaxed);
    }
}
