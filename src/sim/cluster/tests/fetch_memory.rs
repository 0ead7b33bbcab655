//! Many consumers share the memory for records, while the process goes over its budget and back.

use std::cell::Cell;
use std::rc::Rc;

use futures_lite::future;
use futures_util::future::join_all;

use super::fixture::scenario;
use crate::env::MemoryUse;
use crate::protocol::testing::BatchBuilder;
use crate::sim::cluster::Cluster;
use crate::sim::cluster::checks::records_in;
use crate::sim::cluster::client::Client;
use crate::sim::cluster::shape::Shape;
use crate::sim::cluster::workload::{Batch, fetch_request};
use crate::types::{Offset, PartitionId};

const BATCHES: i64 = 12;

fn small_node() -> Shape {
    let settings = vec![("memory.budget.bytes", "67108864")];
    Shape { shards: 2..=2, min_isr: 1, segment_bytes: 200_000, settings, ..Shape::new(&[1], &[1]) }
}

async fn boot_with_cold_records(c: &Rc<Cluster>) -> PartitionId {
    let id = c.boot_with_topic(&[]).await;
    for _ in 0..BATCHES {
        let batch = Batch::new(c, vec![c.new_entry(20_000)], BatchBuilder::new());
        assert!(Client::new(c).produce(1, id, -1, &[batch]).await[0].is_ok());
    }
    c.node(1).kill();
    c.boot().await;
    c.leader(id).await;
    id
}

#[test]
fn readers_of_a_hung_disk_give_their_memory_back() {
    scenario(small_node(), async |c| {
        let id = boot_with_cold_records(c).await;
        let apis = c.node(1).process().unwrap().apis.borrow().clone();
        c.node(1).hang_disk(true);
        let fetch = async |_| Client::new(c).fetch(1, fetch_request(id, Offset(0), |_| {})).await.is_err();
        assert_eq!(join_all((0..8).map(fetch)).await, [true; 8]);
        c.until("nothing is reserved", || apis.iter().all(|api| api.pools().is_unused())).await;
        c.node(1).hang_disk(false);
        c.recover(id).await;
    });
}

#[test]
fn consumers_that_catch_up_take_turns_at_the_memory_and_all_of_it_comes_back() {
    scenario(small_node(), async |c| {
        let id = boot_with_cold_records(c).await;
        let (apis, has_queued) = (c.node(1).process().unwrap().apis.borrow().clone(), Cell::new(false));
        let consume = async |_| {
            let (mut client, mut next) = (Client::new(c), Offset(0));
            while next.0 <= BATCHES {
                let Ok(data) = client.fetch(1, fetch_request(id, next, |_| {})).await else { continue };
                for (batch, _) in records_in(&data.records.unwrap()) {
                    assert_eq!(batch.base_offset, next);
                    next = batch.next_offset();
                }
            }
        };
        let watch = async {
            loop {
                let memory = c.pick(&[MemoryUse::Normal, MemoryUse::High, MemoryUse::Over]);
                c.node(1).process().unwrap().set_memory_use(memory);
                has_queued.update(|has| has || apis.iter().any(|api| api.pools().has_queue()));
                c.sleep_ms(1).await;
            }
        };
        future::or(join_all((0..40).map(consume)), watch).await;
        assert!(has_queued.get());
        c.until("nothing is reserved", || apis.iter().all(|api| api.pools().is_unused())).await;
        c.recover(id).await;
    });
}
