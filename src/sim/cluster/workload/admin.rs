//! Makes the topics, and then keeps changing things.

use std::rc::Rc;

use super::Protocol::{Classic, Consumer};
use super::{ATOMIC, BRIEF, KEYED, LOOSE, Load, PLAIN, connections, offsets, operator, transactor};
use crate::sim::cluster::client::Client;
use crate::types::{ErrorCode, PartitionId};

const COMPACTED: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0.1"), ("delete.retention.ms", "100")];

pub async fn administer(load: Rc<Load>, mut client: Client) {
    let cluster = &load.cluster;
    let topics: [(_, _, &[_]); 4] = [
        (PLAIN, cluster.pick(&[1, 2]), &[]),
        (KEYED, cluster.pick(&[0, 1]), &COMPACTED),
        (LOOSE, cluster.pick(&[0, 0, 1]), &[("unclean.leader.election.enable", "true")]),
        (ATOMIC, cluster.pick(&[0, 2]), &[]),
    ];
    for (name, partitions, settings) in topics.into_iter().filter(|&(_, partitions, _)| partitions > 0) {
        let mut settings = settings.to_vec();
        settings.extend((cluster.shape.uses_memory && !cluster.one_in(4)).then_some(("ack.durability", "memory")));
        while cluster.audit.image().topic_named(name).is_none() {
            if client.create_topic(name, partitions, &[], &settings).await.is_err() {
                client.back_off().await;
            }
        }
    }
    load.start_clients();
    if cluster.shape.is_operated {
        load.spawn("the operator".into(), operator::operate);
    }
    if cluster.one_in(3) {
        load.spawn("the committer".into(), offsets::commit_offsets);
    }
    if cluster.one_in(3) {
        load.start_group(cluster.pick(&[&[Classic][..], &[Consumer], &[Classic, Consumer]]));
    }
    if cluster.shape.memory_bytes.is_some() {
        load.spawn("the hoarder".into(), connections::hoard_memory);
    }
    for name in ["first", "second"].into_iter().filter(|_| cluster.audit.image().topic_named(ATOMIC).is_some()) {
        load.spawn(format!("the {name} transactor"), async move |load, client| {
            transactor::transact(&load, client, name).await
        });
    }
    while load.goes_on().await {
        let (what, outcome) = match cluster.below(6) {
            0 => ("topic created", client.create_topic(BRIEF, 1, &[], &[]).await),
            1 => ("topic deleted", client.delete_topic(BRIEF).await),
            2 => ("preferred election", client.elect(false).await),
            3 => ("records deleted", trim(&load, &mut client).await),
            4 if cluster.shape.uses_memory => {
                let (topic, value) = (cluster.pick(&[PLAIN, KEYED, ATOMIC]), cluster.pick(&["disk", "memory"]));
                ("durability changed", client.set_durability(topic, value).await)
            }
            _ => continue,
        };
        match outcome {
            Ok(()) => cluster.count(what),
            Err(_) => client.back_off().await,
        }
        load.start_clients();
    }
}

async fn trim(load: &Load, client: &mut Client) -> Result<(), ErrorCode> {
    let topic = load.cluster.audit.image().topic_named(PLAIN).expect("it is never deleted").clone();
    let id = PartitionId { topic: topic.id, index: load.cluster.below(topic.partitions.len()) as i32 };
    let most =
        *load.trimmable.borrow().get(&id).filter(|_| !load.has_forfeited(id)).ok_or(ErrorCode::OffsetOutOfRange)?;
    // It may well fall inside a batch.
    let before = most + -(load.cluster.below(most.0.min(8) as usize + 1) as i64);
    let leader = client.leader(id).await?;
    client.trim(leader, PLAIN, id, before).await
}
