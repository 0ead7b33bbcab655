//! What one connection may do under one set of ACLs. It remembers enough that a steady client costs a hash look-up.
//!
//! A right is checked before anything is looked up, so that a refusal never tells whether the thing exists.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::config::BrokerConfig;
use crate::controller::Rejection;
use crate::metadata::Image;
use crate::security::acl::{Acls, Operation, Operations, Resource, Subject};
use crate::security::audit::{self, RequestKind};
use crate::shard::{TopicView, View};
use crate::types::{ErrorCode, Id};

/// Further topics are decided from the index each time.
const REMEMBERED_TOPICS: usize = 1024;
const REMEMBERED_NAME_BYTES: usize = 255;
/// Kafka's value for a field of authorized operations that nobody asked for.
pub const NOT_ASKED_FOR: i32 = i32::MIN;

pub struct Access {
    pub subject: Subject,
    acls: Arc<Acls>,
    pub(super) request_kind: Cell<RequestKind>,
    /// The controller draws the ids, so no client can make them collide.
    topics: RefCell<FxHashMap<Id, Operations>>,
    /// The last name of each kind of resource.
    latest: RefCell<[Option<(String, Operations)>; 4]>,
}

impl Access {
    pub fn new(config: &BrokerConfig, image: &Image, user: &str, peer: IpAddr) -> Self {
        let subject = Subject::new(config.authorizer.as_ref(), user, peer);
        let is_loaded = !image.identity.cluster_id.is_empty();
        Self::of(if is_loaded { subject } else { subject.before_loading() }, image.acls.clone(), RequestKind::Hello)
    }

    fn of(subject: Subject, acls: Arc<Acls>, request_kind: RequestKind) -> Self {
        Self {
            subject,
            acls,
            request_kind: Cell::new(request_kind),
            topics: RefCell::default(),
            latest: RefCell::default(),
        }
    }

    /// A copy for another thread.
    pub(super) fn detached(&self) -> Self {
        Self::of(self.subject.clone(), self.acls.clone(), self.request_kind.get())
    }

    pub(super) fn is_current(&self, image: &Image) -> bool {
        Arc::ptr_eq(&self.acls, &image.acls)
    }

    /// Whether the other end may act as a node of the cluster.
    pub fn admits_node(&self) -> bool {
        self.check(Operation::ClusterAction, Resource::Cluster).is_ok()
    }

    /// For what a listing leaves out, and for the first of two rights that would each do: a no is not a denial.
    pub(super) fn may(&self, operation: Operation, resource: Resource) -> bool {
        self.operations(resource).has(operation)
    }

    pub(super) fn may_produce(&self) -> bool {
        self.subject.may_produce(&self.acls)
    }

    pub(super) fn check(&self, operation: Operation, resource: Resource) -> Result<(), ErrorCode> {
        if self.may(operation, resource) { Ok(()) } else { Err(self.deny(operation, resource)) }
    }

    /// As `check`, for responses that have a message.
    pub(super) fn require(&self, operation: Operation, resource: Resource) -> Result<(), Rejection> {
        self.check(operation, resource).map_err(|code| {
            Rejection::new(code, format!("The user is not allowed {operation:?} on this {:?}.", resource.parts().0))
        })
    }

    /// Creating and deleting topics can also be allowed for the cluster as a whole.
    pub(super) fn require_for_topic(&self, operation: Operation, name: &str) -> Result<(), Rejection> {
        if self.may(operation, Resource::Cluster) { Ok(()) } else { self.require(operation, Resource::Topic(name)) }
    }

    pub(super) fn topic_named<'a>(
        &self,
        operation: Operation,
        view: &'a View,
        name: &str,
    ) -> Result<&'a TopicView, ErrorCode> {
        let found = view.by_name(name);
        match found {
            Ok(topic) if self.operations_on(topic).has(operation) => found,
            _ => self.check(operation, Resource::Topic(name)).and(found),
        }
    }

    /// No ACL can refuse an id that is unknown, so a topic that the user may not describe passes for one.
    pub(super) fn topic_with_id<'a>(
        &self,
        operation: Operation,
        view: &'a View,
        id: Id,
    ) -> Result<&'a TopicView, ErrorCode> {
        let topic = view.by_id(id)?;
        let operations = self.operations_on(topic);
        if operations.has(operation) {
            return Ok(topic);
        }
        let refusal = self.deny(operation, Resource::Topic(&topic.topic.name));
        Err(if operations.has(Operation::Describe) { refusal } else { ErrorCode::UnknownTopicId })
    }

    /// For a response's field of authorized operations.
    pub(super) fn listed(&self, is_asked_for: bool, resource: Resource) -> i32 {
        match resource {
            _ if !is_asked_for => NOT_ASKED_FOR,
            Resource::Cluster if !self.may(Operation::Describe, resource) => 0,
            _ => self.operations(resource).bits_among(resource.parts().0.operations()),
        }
    }

    fn operations(&self, resource: Resource) -> Operations {
        if !self.subject.is_restricted {
            return Operations::EVERY;
        }
        let (slot, name) = match resource {
            Resource::Topic(name) => (0, name),
            Resource::Group(name) => (1, name),
            Resource::TransactionalId(name) => (2, name),
            Resource::Cluster => (3, ""),
        };
        let latest = &mut self.latest.borrow_mut()[slot];
        if let Some((_, operations)) = latest.as_ref().filter(|(known, _)| known == name) {
            return *operations;
        }
        let operations = self.subject.operations(&self.acls, resource);
        if name.len() <= REMEMBERED_NAME_BYTES {
            let (known, remembered) = latest.get_or_insert_default();
            name.clone_into(known);
            *remembered = operations;
        }
        operations
    }

    fn operations_on(&self, TopicView { topic, .. }: &TopicView) -> Operations {
        if !self.subject.is_restricted {
            return Operations::EVERY;
        }
        let mut topics = self.topics.borrow_mut();
        topics.get(&topic.id).copied().unwrap_or_else(|| {
            let operations = self.subject.operations(&self.acls, Resource::Topic(&topic.name));
            if topics.len() < REMEMBERED_TOPICS {
                topics.insert(topic.id, operations);
            }
            operations
        })
    }

    #[cold]
    fn deny(&self, operation: Operation, resource: Resource) -> ErrorCode {
        audit::note_denial(&self.subject, self.request_kind.get(), operation, resource);
        resource.refusal()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::{ClusterIdentity, Record};

    #[test]
    fn a_node_without_metadata_admits_super_users_only() {
        let config = BrokerConfig::for_test(&[
            ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
            ("super.users", "User:CN=node,O=x; User:admin"),
            ("allow.everyone.if.no.acl.found", "true"),
        ]);
        let admitted = |image: &Image| {
            ["CN=node,O=x", "admin", "ann"]
                .map(|user| Access::new(&config, image, user, [127, 0, 0, 1].into()).admits_node())
        };
        let mut image = Image::default();
        assert_eq!(admitted(&image), [true, true, false]);
        image.replay(&Record::Bootstrapped {
            identity: ClusterIdentity { cluster_id: "c".into(), ..ClusterIdentity::default() },
        });
        assert_eq!(admitted(&image), [true; 3]);
    }
}
