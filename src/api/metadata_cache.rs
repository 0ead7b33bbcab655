//! Large Metadata responses, encoded once for each view of the cluster and shared by all who ask the same.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use bytes::Bytes;

use crate::env::HeldBytes;
use crate::security::acl::Subject;
use crate::shard::View;

/// A smaller response is about as cheap to encode as to look up.
const LEAST_BYTES: usize = 4 << 10;
const MAX_ENTRIES: usize = 64;

/// All that a response depends on.
pub struct Key<'a> {
    pub view: &'a Arc<View>,
    pub listener: &'a Arc<str>,
    pub subject: &'a Subject,
    pub version: i16,
    pub request: &'a [u8],
}

#[derive(Clone)]
pub struct Encoded {
    /// The response after its throttle time.
    pub bytes: Bytes,
    pub error: i16,
    /// Whether the cache answers for its memory. If not, the connection does.
    pub is_shared: bool,
}

struct Entry {
    view: Weak<View>,
    listener: Arc<str>,
    subject: Subject,
    version: i16,
    request: Bytes,
    response: Encoded,
}

impl Entry {
    fn is_of(&self, view: &Arc<View>) -> bool {
        std::ptr::eq(self.view.as_ptr(), Arc::as_ptr(view))
    }

    fn matches(&self, key: &Key) -> bool {
        let (ours, theirs) = (&self.subject, key.subject);
        let is_same_host = || ours.host == theirs.host || !key.view.image.acls.name_hosts();
        let is_same_user = || ours.principal == theirs.principal && is_same_host();
        *self.request == *key.request
            && self.version == key.version
            && self.is_of(key.view)
            && self.listener == *key.listener
            && (!ours.is_restricted && !theirs.is_restricted || is_same_user())
    }
}

pub struct MetadataCache {
    /// The least recently used come first.
    entries: RefCell<VecDeque<Entry>>,
    /// In the entries, or in responses that have yet to be sent.
    held: HeldBytes,
    capacity: usize,
}

impl MetadataCache {
    pub fn new(shard_memory: usize) -> Self {
        Self { entries: RefCell::default(), held: HeldBytes::default(), capacity: shard_memory / 32 }
    }

    pub fn get(&self, key: &Key) -> Option<Encoded> {
        let mut entries = self.entries.borrow_mut();
        let place = entries.iter().rposition(|entry| entry.matches(key))?;
        let entry = entries.remove(place)?;
        entries.push_back(entry);
        entries.back().map(|entry| entry.response.clone())
    }

    /// Gives the response back, shared if there was room for it.
    pub fn keep(&self, key: &Key, response: Encoded) -> Encoded {
        let len = key.request.len() + response.bytes.len();
        if response.bytes.len() < LEAST_BYTES || len > self.capacity {
            return response;
        }
        let mut entries = self.entries.borrow_mut();
        entries.retain(|entry| entry.is_of(key.view));
        while entries.len() >= MAX_ENTRIES || self.held.get() + len > self.capacity {
            if entries.pop_front().is_none() {
                return response;
            }
        }
        let response = Encoded { bytes: self.held.count(response.bytes), is_shared: true, ..response };
        entries.push_back(Entry {
            view: Arc::downgrade(key.view),
            listener: key.listener.clone(),
            subject: key.subject.clone(),
            version: key.version,
            request: self.held.count(Bytes::copy_from_slice(key.request)),
            response: response.clone(),
        });
        response
    }
}
