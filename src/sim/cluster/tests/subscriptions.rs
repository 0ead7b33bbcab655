//! What a waiting consumer costs the owners of its partitions, and what it leaves behind.

use std::rc::Rc;

use futures_lite::future;
use futures_util::future::join_all;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchPartition;

use super::fixture::{scenario, trio};
use crate::env::MemoryUse;
use crate::protocol::testing::BatchBuilder;
use crate::shard::Shard;
use crate::sim::cluster::Cluster;
use crate::sim::cluster::checks::{Entry, records_in};
use crate::sim::cluster::client::Client;
use crate::sim::cluster::shape::Shape;
use crate::sim::cluster::workload::{Batch, fetch_request};
use crate::sim::executor::Sim;
use crate::types::{Offset, PartitionId};

const PARTITIONS: i32 = 24;

fn one_node() -> Shape {
    Shape { shards: 3..=3, min_isr: 1, ..Shape::new(&[1], &[1]) }
}

/// Reads all partitions of a topic from node 1.
struct Consumer {
    client: Client,
    first: PartitionId,
    offsets: Vec<i64>,
    /// Those to name in the next request.
    named: Vec<i32>,
    /// The id and the epoch of the next request.
    session: (i32, i32),
}

impl Consumer {
    async fn start(c: &Rc<Cluster>, has_session: bool) -> Self {
        let first = c.boot_with_empty_topic(PARTITIONS, &c.shape.brokers).await;
        for index in 0..PARTITIONS {
            c.commit(PartitionId { index, ..first }, 1).await;
        }
        let (offsets, named) = (vec![0; PARTITIONS as usize], Vec::from_iter(0..PARTITIONS));
        let session = (0, if has_session { 0 } else { -1 });
        let mut consumer = Self { client: Client::new(c), first, offsets, named, session };
        assert_eq!(consumer.fetch(1, 0).await.len(), PARTITIONS as usize);
        consumer
    }

    fn request(&self) -> FetchRequest {
        let mut request = fetch_request(self.first, Offset(0), |_| {});
        let model = request.topics[0].partitions[0].clone();
        let at = |&index: &i32| -> FetchPartition {
            model.clone().with_partition(index).with_fetch_offset(self.offsets[index as usize])
        };
        request.topics[0].partitions = self.named.iter().map(at).collect();
        request.with_session_id(self.session.0).with_session_epoch(self.session.1)
    }

    /// Gives the partition of each batch.
    async fn fetch(&mut self, min_bytes: i32, max_wait_ms: i32) -> Vec<i32> {
        let request = self.request().with_min_bytes(min_bytes).with_max_wait_ms(max_wait_ms);
        let (response, mut served) = (self.client.call(1, request).await.unwrap(), Vec::new());
        assert_eq!(response.error_code, 0);
        for data in response.responses.iter().flat_map(|topic| &topic.partitions) {
            assert_eq!(data.error_code, 0);
            for (batch, _) in records_in(data.records.as_ref().unwrap()) {
                let offset = &mut self.offsets[data.partition_index as usize];
                assert_eq!(std::mem::replace(offset, batch.next_offset().0), batch.base_offset.0);
                served.push(data.partition_index);
            }
        }
        if response.session_id == 0 {
            let first = self.named.len().min(1);
            self.named.rotate_left(first);
        } else {
            (self.session, self.named) = ((response.session_id, self.session.1 + 1), served.clone());
        }
        served
    }
}

fn sum_over_shards(c: &Cluster, figures: impl Fn(&Shard<Sim>) -> (usize, usize)) -> (usize, usize) {
    let apis = c.node(1).process().unwrap().apis.borrow().clone();
    apis.iter().map(|api| figures(api.shard())).fold((0, 0), |sum, next| (sum.0 + next.0, sum.1 + next.1))
}

#[test]
fn a_delivery_takes_one_answer_about_one_partition_and_a_wait_in_vain_none() {
    for (shape, has_session) in [(one_node(), true), (one_node(), false), (trio(), false)] {
        scenario(shape, async |c| {
            let mut consumer = Consumer::start(c, has_session).await;
            sum_over_shards(c, Shard::take_answered);
            assert!(consumer.fetch(1, 50).await.is_empty());
            assert_eq!(sum_over_shards(c, Shard::take_answered), (0, 0));
            for _ in 0..10 {
                let id = PartitionId { index: c.below(PARTITIONS as usize) as i32, ..consumer.first };
                assert_eq!(future::zip(consumer.fetch(1, 1200), c.commit(id, 1)).await.0, [id.index]);
                assert_eq!(sum_over_shards(c, Shard::take_answered), (1, 1));
            }
        });
    }
}

#[test]
fn bytes_are_counted_over_all_owners_and_read_when_they_are_enough() {
    scenario(one_node(), async |c| {
        let mut consumer = Consumer::start(c, true).await;
        let first = consumer.first;
        sum_over_shards(c, Shard::take_answered);
        let write = async {
            c.sleep_ms(100).await;
            for index in 0..12 {
                let batch =
                    Batch::new(c, vec![Entry { value: Some(vec![7; 1000]), ..c.new_entry(0) }], BatchBuilder::new());
                assert!(
                    Client::new(c).produce(1, PartitionId { index: index % 6, ..first }, -1, &[batch]).await[0].is_ok()
                );
            }
        };
        assert_eq!(future::zip(consumer.fetch(12_000, 1400), write).await.0.len(), 12);
        let (answers, read) = sum_over_shards(c, Shard::take_answered);
        assert!(answers <= 4 && read <= 8, "{answers} answers about {read} partitions");
    });
}

#[test]
fn a_subscription_ends_with_its_connection_or_its_session() {
    for has_session in [false, true] {
        scenario(one_node(), async |c| {
            let mut consumer = Consumer::start(c, has_session).await;
            assert_eq!(sum_over_shards(c, Shard::subscribed), (3, PARTITIONS as usize));
            if has_session {
                (consumer.session.1, consumer.named) = (-1, Vec::new());
                assert!(consumer.fetch(1, 0).await.is_empty());
            } else {
                consumer.client = Client::new(c);
            }
            c.until("nothing is subscribed", || sum_over_shards(c, Shard::subscribed) == (0, 0)).await;
        });
    }
}

#[test]
fn connections_keep_subscriptions_only_within_their_share_of_the_memory_and_are_served_without() {
    let settings = vec![("memory.budget.bytes", "67108864")];
    scenario(Shape { shards: 1..=1, settings, ..one_node() }, async |c| {
        let Consumer { first, offsets, named, session, .. } = Consumer::start(c, false).await;
        let join =
            |_| Consumer { client: Client::new(c), first, offsets: offsets.clone(), named: named.clone(), session };
        let mut consumers = Vec::from_iter((0..120).map(join));
        let api = c.node(1).process().unwrap().apis.borrow()[0].clone();
        for (memory, kept) in [(MemoryUse::Normal, 90..=110), (MemoryUse::Over, 20..=30)] {
            c.node(1).process().unwrap().set_memory_use(memory);
            let served = join_all(consumers.iter_mut().map(|consumer| consumer.fetch(1, 1200)));
            assert!(future::zip(served, c.commit(first, 1)).await.0.iter().all(|served| *served == [0]));
            assert!(kept.contains(&api.shard().subscribed().0), "{:?}", api.shard().subscribed());
        }
    });
}
