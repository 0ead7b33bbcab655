//! Commits a group's offsets, which must follow their coordinator from node to node.

use std::rc::Rc;

use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest};

use super::requests::GROUP_KEY;
use super::{Load, PLAIN};
use crate::sim::cluster::client::{Client, topic_name, verdict};
use crate::types::ErrorCode;

const GROUP: &str = "group";

/// A commit that got no answer may land at any time, even after a later one.
pub async fn commit_offsets(load: Rc<Load>, mut client: Client) {
    let (mut sent, mut acknowledged, mut doubtful) = (0, None, Vec::new());
    while load.goes_on().await {
        sent += 1;
        if client.commit_offset(GROUP, PLAIN, sent).await.is_ok() {
            acknowledged = Some(sent);
            load.cluster.count("offset committed");
        } else {
            doubtful.push(sent);
            client.back_off().await;
        }
        if load.cluster.one_in(3)
            && let Ok(found) = client.stable_offset_of(GROUP).await
        {
            check(found, acknowledged, &doubtful);
        }
    }
    let fetch =
        async || client.stable_offset_of(GROUP).await.map_err(|code| format!("the group's offsets give {code:?}"));
    check(load.cluster.eventually(fetch).await, acknowledged, &doubtful);
}

fn check(found: Option<i64>, acknowledged: Option<i64>, doubtful: &[i64]) {
    let is_right = found == acknowledged || found.is_some_and(|found| doubtful.contains(&found));
    assert!(is_right, "lost: the group's offset is {found:?}, but {acknowledged:?} was acknowledged");
}

impl Client {
    pub async fn commit_offset(&mut self, group: &'static str, topic: &str, offset: i64) -> Result<(), ErrorCode> {
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default().with_name(topic_name(topic)).with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default().with_group_id(GroupId(group.into())).with_topics(vec![topic]);
        let node = self.coordinator(GROUP_KEY, group).await?;
        verdict(self.call(node, request).await?.topics[0].partitions[0].error_code)
    }
}
