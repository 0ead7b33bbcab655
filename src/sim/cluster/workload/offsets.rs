//! Commits a group's offsets, which must follow their coordinator from node to node.

use std::rc::Rc;

use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetCommitRequest, OffsetFetchRequest};

use super::{Load, PLAIN};
use crate::sim::cluster::client::{Client, topic_name, verdict};
use crate::types::ErrorCode;

const GROUP: &str = "group";

/// A commit that got no answer may land at any time, even after a later one.
pub async fn commit_offsets(load: Rc<Load>, mut client: Client) {
    let (mut sent, mut acknowledged, mut doubtful) = (0, None, Vec::new());
    while load.pace().await {
        sent += 1;
        if commit(&mut client, sent).await.is_ok() {
            acknowledged = Some(sent);
            load.cluster.count("offset committed");
        } else {
            doubtful.push(sent);
            client.back_off().await;
        }
    }
    let fetch = async || fetch(&mut client).await.map_err(|code| format!("the group's offsets give {code:?}"));
    let found = load.cluster.eventually(fetch).await;
    let is_right = found == acknowledged || found.is_some_and(|found| doubtful.contains(&found));
    assert!(is_right, "lost: the group's offset is {found:?}, but {acknowledged:?} was acknowledged");
}

async fn coordinator(client: &mut Client) -> Result<i32, ErrorCode> {
    let request = FindCoordinatorRequest::default().with_coordinator_keys(vec![GROUP.into()]);
    let found = &client.call_any(request).await?.coordinators[0];
    verdict(found.error_code).map(|()| found.node_id.0)
}

async fn commit(client: &mut Client, offset: i64) -> Result<(), ErrorCode> {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(topic_name(PLAIN)).with_partitions(vec![partition]);
    let id = client.cluster.audit.image().topic_named(PLAIN).expect("it is never deleted").id;
    let request = OffsetCommitRequest::default().with_group_id(GroupId(GROUP.into()));
    let node = coordinator(client).await?;
    let response = client.call(node, request.with_topics(vec![topic.with_topic_id(id.0)])).await?;
    verdict(response.topics[0].partitions[0].error_code)
}

async fn fetch(client: &mut Client) -> Result<Option<i64>, ErrorCode> {
    let group = OffsetFetchRequestGroup::default().with_group_id(GroupId(GROUP.into())).with_topics(None);
    let node = coordinator(client).await?;
    let group = &client.call(node, OffsetFetchRequest::default().with_groups(vec![group])).await?.groups[0];
    verdict(group.error_code).map(|()| group.topics.first().map(|topic| topic.partitions[0].committed_offset))
}
