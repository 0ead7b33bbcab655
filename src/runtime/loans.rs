//! Lends glommio's buffers, which cannot leave their thread, to any thread as `Bytes`.
//!
//! The buffer stays in its thread's ledger. The borrower holds a pointer, and sends the slot home when done.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bytes::Bytes;
use concurrent_queue::ConcurrentQueue;
use glommio::io::{DmaBuffer, ReadResult};
use slab::Slab;

pub enum Buffer {
    Written(Rc<DmaBuffer>),
    Read(ReadResult),
}

impl Buffer {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Written(buffer) => buffer.as_bytes(),
            Self::Read(result) => result,
        }
    }
}

struct Ledger {
    buffers: RefCell<Slab<Buffer>>,
    bytes: Cell<usize>,
    returned: &'static ConcurrentQueue<usize>,
}

thread_local! {
    // Leaked, so that a loan stays valid even if its thread ends.
    static LEDGER: &'static Ledger = Box::leak(Box::new(Ledger {
        buffers: RefCell::default(),
        bytes: Cell::new(0),
        returned: Box::leak(Box::new(ConcurrentQueue::unbounded())),
    }));
}

struct Loan {
    bytes: *const [u8],
    slot: usize,
    home: &'static ConcurrentQueue<usize>,
}

// SAFETY: a loan only reads bytes that nobody writes any more. The buffer itself is touched by its own thread alone.
unsafe impl Send for Loan {}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the ledger keeps the buffer until this loan is dropped, and its bytes are on the heap, so they do
        // not move with it.
        unsafe { &*self.bytes }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        LEDGER.with(|ledger| match std::ptr::eq(ledger.returned, self.home) {
            true => ledger.release(self.slot),
            false => self.home.push(self.slot).expect("the queue is never closed"),
        });
    }
}

impl Ledger {
    fn release(&self, slot: usize) {
        let buffer = self.buffers.borrow_mut().remove(slot);
        self.bytes.set(self.bytes.get() - buffer.bytes().len());
    }
}

pub fn lend(buffer: Buffer) -> Bytes {
    LEDGER.with(|ledger| {
        let bytes: *const [u8] = buffer.bytes();
        ledger.bytes.set(ledger.bytes.get() + bytes.len());
        Bytes::from_owner(Loan { bytes, slot: ledger.buffers.borrow_mut().insert(buffer), home: ledger.returned })
    })
}

/// Frees the buffers that other threads are done with.
pub fn collect_returned() {
    LEDGER.with(|ledger| ledger.returned.try_iter().for_each(|slot| ledger.release(slot)));
}

pub fn lent_bytes() -> usize {
    LEDGER.with(|ledger| ledger.bytes.get())
}
