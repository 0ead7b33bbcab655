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
pub struct Question<'a> {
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

    fn answers(&self, question: &Question) -> bool {
        let (ours, theirs) = (&self.subject, question.subject);
        let is_same_host = || ours.host == theirs.host || !question.view.image.acls.name_hosts();
        let is_same_user = || ours.principal == theirs.principal && is_same_host();
        *self.request == *question.request
            && self.version == question.version
            && self.is_of(question.view)
            && self.listener == *question.listener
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

    pub fn get(&self, question: &Question) -> Option<Encoded> {
        let mut entries = self.entries.borrow_mut();
        let place = entries.iter().rposition(|entry| entry.answers(question))?;
        let entry = entries.remove(place)?;
        entries.push_back(entry);
        entries.back().map(|entry| entry.response.clone())
    }

    /// Gives the response back, shared if there was room for it.
    pub fn keep(&self, question: &Question, response: Encoded) -> Encoded {
        let len = question.request.len() + response.bytes.len();
        if response.bytes.len() < LEAST_BYTES || len > self.capacity {
            return response;
        }
        let mut entries = self.entries.borrow_mut();
        entries.retain(|entry| entry.is_of(question.view));
        while entries.len() >= MAX_ENTRIES || self.held.get() + len > self.capacity {
            if entries.pop_front().is_none() {
                return response;
            }
        }
        let response = Encoded { bytes: self.held.count(response.bytes), is_shared: true, ..response };
        entries.push_back(Entry {
            view: Arc::downgrade(question.view),
            listener: question.listener.clone(),
            subject: question.subject.clone(),
            version: question.version,
            request: self.held.count(Bytes::copy_from_slice(question.request)),
            response: response.clone(),
        });
        response
    }
}
