//! Denials reach the audit log, whatever is remembered of earlier answers.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{CreateAclsRequest, MetadataRequest};
use uuid::Uuid;

use super::fixture::scenario;
use crate::security::audit;
use crate::sim::cluster::client::{Client, verdict};
use crate::sim::cluster::shape::Shape;
use crate::types::ErrorCode;

/// To deny every operation on every topic, in the protocol's numbers.
fn hide_all_topics() -> CreateAclsRequest {
    let acl = AclCreation::default().with_resource_type(2).with_resource_name("*".into()).with_resource_pattern_type(3);
    let acl = acl.with_principal("User:*".into()).with_host("*".into()).with_operation(2).with_permission_type(2);
    CreateAclsRequest::default().with_creations(vec![acl])
}

#[test]
fn each_large_metadata_request_for_a_hidden_id_is_a_denial() {
    let settings = vec![
        ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
        ("allow.everyone.if.no.acl.found", "true"),
    ];
    scenario(Shape { min_isr: 1, settings, ..Shape::new(&[1], &[1]) }, async |c| {
        let (id, mut client) = (c.boot_with_topic(&[]).await, Client::new(c));
        assert_eq!(client.call(1, hide_all_topics()).await.unwrap().results[0].error_code, 0);
        let ids = std::iter::once(id.topic.0).chain((100..400).map(Uuid::from_u128));
        let topics = ids.map(|id| MetadataRequestTopic::default().with_topic_id(id).with_name(None));
        let request = MetadataRequest::default().with_topics(Some(topics.collect()));
        let mut ask = async || verdict(client.call(1, request.clone()).await?.topics[0].error_code);
        while ask().await != Err(ErrorCode::UnknownTopicId) {
            c.sleep_ms(10).await;
        }
        let before = audit::denials();
        for _ in 0..10 {
            assert_eq!(ask().await, Err(ErrorCode::UnknownTopicId));
        }
        assert!(audit::denials() >= before + 10);
    });
}
