//! What a group's coordinator is asked, and what it answers. Most are Kafka's own messages.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::offset_commit_response::OffsetCommitResponseTopic;
use kafka_protocol::messages::offset_delete_response::OffsetDeleteResponseTopic;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponseTopics;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::Name;
use crate::coordinator::batches::TooLarge;
use crate::coordinator::memory::Full;
use crate::coordinator::typed::typed_requests;
use crate::security::acl::Subject;
use crate::types::{ErrorCode, PartitionId};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Client {
    pub id: Name,
    pub host: Name,
}

/// Each set is in lower case, and passes everything if it is empty.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub states: BTreeSet<String>,
    pub types: BTreeSet<String>,
}

#[derive(Debug)]
pub enum Request {
    Join {
        request: JoinGroupRequest,
        version: i16,
        client: Client,
        subject: Subject,
    },
    Sync(SyncGroupRequest),
    Heartbeat(HeartbeatRequest),
    Leave(LeaveGroupRequest),
    ConsumerHeartbeat {
        request: Box<ConsumerGroupHeartbeatRequest>,
        client: Client,
        subject: Subject,
    },
    Commit {
        request: OffsetCommitRequest,
        version: i16,
    },
    FetchOffsets {
        request: OffsetFetchRequestGroup,
        require_stable: bool,
    },
    DeleteOffsets(OffsetDeleteRequest),
    Describe(GroupId),
    DescribeConsumer(GroupId),
    Delete(GroupId),
    /// A page of the groups that come after the one named.
    List(Arc<Filter>, Option<Name>),
    /// The committed offsets of such a page.
    Positions(Option<Name>),
}

impl Request {
    /// Empty for a listing, which is about no single group.
    pub fn group(&self) -> &str {
        match self {
            Self::Join { request, .. } => &request.group_id,
            Self::Sync(request) => &request.group_id,
            Self::Heartbeat(request) => &request.group_id,
            Self::Leave(request) => &request.group_id,
            Self::ConsumerHeartbeat { request, .. } => &request.group_id,
            Self::Commit { request, .. } => &request.group_id,
            Self::FetchOffsets { request, .. } => &request.group_id,
            Self::DeleteOffsets(request) => &request.group_id,
            Self::Describe(group) | Self::DescribeConsumer(group) | Self::Delete(group) => group,
            Self::List(..) | Self::Positions(_) => "",
        }
    }

    pub(super) fn is_about(&self, group: &str) -> bool {
        matches!(self, Self::List(..) | Self::Positions(_)) || self.group() == group
    }
}

#[derive(Debug)]
pub enum Response {
    Done,
    Joined(Box<JoinGroupResponse>),
    Synced(Box<SyncGroupResponse>),
    Left(Vec<MemberResponse>),
    ConsumerHeartbeat(Box<ConsumerGroupHeartbeatResponse>),
    Committed(Vec<OffsetCommitResponseTopic>),
    Offsets(Vec<OffsetFetchResponseTopics>),
    OffsetsDeleted(Vec<OffsetDeleteResponseTopic>),
    Described(Box<describe_groups_response::DescribedGroup>),
    DescribedConsumer(Box<consumer_group_describe_response::DescribedGroup>),
    /// With the group to go on after, unless this page is the last.
    Listed(Vec<ListedGroup>, Option<Name>),
    Positions(Vec<Position>, Option<Name>),
}

typed_requests! {
    fn join(request: JoinGroupRequest, version: i16, client: Client, subject: Subject) -> JoinGroupResponse:
        Self::Join { request, version, client, subject }, Response::Joined(it) => *it;
    fn sync(request: SyncGroupRequest) -> SyncGroupResponse: Self::Sync(request), Response::Synced(it) => *it;
    fn heartbeat(request: HeartbeatRequest) -> (): Self::Heartbeat(request), Response::Done => ();
    fn leave(request: LeaveGroupRequest) -> Vec<MemberResponse>: Self::Leave(request), Response::Left(it) => it;
    fn consumer_heartbeat(request: Box<ConsumerGroupHeartbeatRequest>, client: Client, subject: Subject)
        -> ConsumerGroupHeartbeatResponse:
        Self::ConsumerHeartbeat { request, client, subject }, Response::ConsumerHeartbeat(it) => *it;
    fn commit(request: OffsetCommitRequest, version: i16) -> Vec<OffsetCommitResponseTopic>:
        Self::Commit { request, version }, Response::Committed(it) => it;
    fn fetch_offsets(request: OffsetFetchRequestGroup, require_stable: bool) -> Vec<OffsetFetchResponseTopics>:
        Self::FetchOffsets { request, require_stable }, Response::Offsets(it) => it;
    fn delete_offsets(request: OffsetDeleteRequest) -> Vec<OffsetDeleteResponseTopic>:
        Self::DeleteOffsets(request), Response::OffsetsDeleted(it) => it;
    fn describe(group: GroupId) -> describe_groups_response::DescribedGroup:
        Self::Describe(group), Response::Described(it) => *it;
    fn describe_consumer(group: GroupId) -> consumer_group_describe_response::DescribedGroup:
        Self::DescribeConsumer(group), Response::DescribedConsumer(it) => *it;
    fn delete(group: GroupId) -> (): Self::Delete(group), Response::Done => ();
    fn list(filter: Arc<Filter>, after: Option<Name>) -> (Vec<ListedGroup>, Option<Name>):
        Self::List(filter, after), Response::Listed(groups, next) => (groups, next);
}

#[derive(Debug)]
pub struct Position {
    pub group: Name,
    pub id: PartitionId,
    pub offset: i64,
}

pub type Answer = Result<Response, Denial>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Denial {
    pub code: ErrorCode,
    pub message: Option<&'static str>,
}

impl Denial {
    pub const fn new(code: ErrorCode, message: &'static str) -> Self {
        Self { code, message: Some(message) }
    }
}

impl From<ErrorCode> for Denial {
    fn from(code: ErrorCode) -> Self {
        Self { code, message: None }
    }
}

impl From<TooLarge> for Denial {
    fn from(_: TooLarge) -> Self {
        Self::new(ErrorCode::UnknownServerError, "The group's records exceed max.message.bytes of __consumer_offsets.")
    }
}

impl From<Full> for Denial {
    fn from(_: Full) -> Self {
        Self::new(ErrorCode::PolicyViolation, "The coordinator has used up its share of memory.budget.bytes.")
    }
}

pub(super) fn text(text: &str) -> StrBytes {
    if text.is_empty() { StrBytes::default() } else { StrBytes::from_string(text.to_owned()) }
}

pub(super) fn code_of<T>(result: &Result<T, ErrorCode>) -> i16 {
    result.as_ref().err().map_or(0, ErrorCode::code)
}
