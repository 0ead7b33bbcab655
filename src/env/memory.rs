//! How the process stands to its memory budget.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoryUse {
    #[default]
    Normal,
    /// Caches give way.
    High,
    /// So does all that clients can wait for.
    Over,
}

impl MemoryUse {
    /// What the shares of requests and responses are divided by.
    pub fn divisor(self) -> usize {
        if self == Self::Over { 4 } else { 1 }
    }
}
