//! Counts connections across threads. Each holds a permit, so a reference count is a count of connections.

use std::sync::Arc;

#[derive(Default)]
pub struct Permits(Arc<()>);

pub struct Permit {
    _count: Arc<()>,
}

impl Permits {
    pub fn taken(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    pub fn take(&self) -> Permit {
        Permit { _count: self.0.clone() }
    }

    pub fn take_within(&self, limit: usize) -> Option<Permit> {
        Some(self.take()).filter(|_| self.taken() <= limit)
    }
}
