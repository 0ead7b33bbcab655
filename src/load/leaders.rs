//! Following a topic's leaders without ever waiting for a broker.
//!
//! Each broker is asked by a thread of its own, so a frozen one delays nothing, and the highest leader epoch wins, so
//! one that is cut off misleads no one. The threads start at the first refresh and last as long as the process.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use super::topic::Topic;
use crate::client::layout::Layout;
use crate::client::{Blocking, Cluster};

/// The least time between two questions to one broker.
const PAUSE: Duration = Duration::from_millis(50);
const MAX_BROKERS_ASKED: usize = 8;
const POISONED: &str = "no thread panics while it holds the lock";

pub struct Broker {
    pub address: String,
    /// What its host name stands for. Never empty.
    pub sockets: Vec<SocketAddr>,
}

#[derive(Clone)]
pub struct Leader {
    pub epoch: i32,
    pub broker: Arc<Broker>,
}

pub struct Leaders {
    request: MetadataRequest,
    driver: Blocking,
    state: Mutex<State>,
    wanted: Condvar,
}

struct State {
    /// By partition: the highest leader epoch heard of, and who leads in it.
    partitions: Vec<(i32, Option<Arc<Broker>>)>,
    brokers: BTreeSet<String>,
    asked: BTreeSet<String>,
    refreshes: u64,
}

impl Leaders {
    /// Knows no leader until a `refresh` has been answered.
    pub fn new(topic: &Topic, driver: Blocking) -> Arc<Self> {
        let (partitions, brokers) = (vec![(-1, None); topic.partitions], topic.brokers.iter().cloned().collect());
        let state = Mutex::new(State { partitions, brokers, asked: BTreeSet::new(), refreshes: 0 });
        let wanted = MetadataRequestTopic::default().with_name(Some(topic.name.clone()));
        let request = MetadataRequest::default().with_topics(Some(vec![wanted])).with_allow_auto_topic_creation(false);
        Arc::new(Self { request, driver, state, wanted: Condvar::new() })
    }

    pub fn of(&self, partition: i32) -> Option<Leader> {
        let (epoch, broker) = self.state().partitions[partition as usize].clone();
        Some(Leader { epoch, broker: broker? })
    }

    /// Returns at once. The answers show in `of` as they come.
    pub fn refresh(self: &Arc<Self>) {
        let state = &mut *self.state();
        state.refreshes += 1;
        for address in &state.brokers {
            if state.asked.len() < MAX_BROKERS_ASKED && !state.asked.contains(address) {
                state.asked.insert(address.clone());
                let (leaders, address) = (self.clone(), address.clone());
                thread::spawn(move || leaders.keep_asking(&address));
            }
        }
        self.wanted.notify_all();
    }

    fn keep_asking(&self, address: &str) -> ! {
        let (mut served, mut cluster) = (0, Cluster::new(self.driver.clone(), Vec::new()));
        loop {
            served = self.wanted.wait_while(self.state(), |state| state.refreshes == served).expect(POISONED).refreshes;
            _ = cluster.call(address, &self.request).and_then(|response| self.learn(response));
            thread::sleep(PAUSE);
        }
    }

    fn learn(&self, response: MetadataResponse) -> Result<()> {
        let layout = Layout::new(response)?;
        let resolved = layout.brokers.into_iter().filter_map(|(node, broker)| Some((node, resolve(broker.address)?)));
        let brokers = BTreeMap::from_iter(resolved);
        let state = &mut *self.state();
        let room = MAX_BROKERS_ASKED.saturating_sub(state.asked.len());
        let new = brokers.values().filter(|broker| !state.asked.contains(&broker.address)).take(room);
        state.brokers.extend(new.map(|broker| broker.address.clone()));
        for (&index, heard) in layout.topics.values().flat_map(|topic| &topic.partitions) {
            let known = state.partitions.get_mut(index as usize);
            if let Some(known) = known.filter(|known| heard.leader_epoch >= known.0) {
                *known = (heard.leader_epoch, heard.leader.and_then(|node| brokers.get(&node).cloned()));
            }
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect(POISONED)
    }
}

fn resolve(address: String) -> Option<Arc<Broker>> {
    let sockets: Vec<_> = address.to_socket_addrs().ok()?.collect();
    (!sockets.is_empty()).then(|| Arc::new(Broker { address, sockets }))
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::metadata_response::{
        MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
    };

    use super::*;
    use crate::client::Access;

    fn says(index: i32, leader: i32, epoch: i32) -> MetadataResponse {
        let broker = |id: i32| {
            MetadataResponseBroker::default().with_node_id(id.into()).with_host("127.0.0.1".into()).with_port(id)
        };
        let partition = MetadataResponsePartition::default().with_partition_index(index).with_leader_epoch(epoch);
        let topic = MetadataResponseTopic::default().with_partitions(vec![partition.with_leader_id(leader.into())]);
        MetadataResponse::default().with_brokers(vec![broker(1), broker(2)]).with_topics(vec![topic])
    }

    #[test]
    fn the_highest_epoch_wins_whatever_order_the_answers_come_in() {
        let driver = Blocking { access: Access::default(), timeout: PAUSE };
        let leaders = Leaders::new(&Topic { partitions: 1, ..Topic::default() }, driver);
        let after = |response| {
            leaders.learn(response).unwrap();
            leaders.of(0).map(|leader| leader.broker.sockets[0].port())
        };
        assert_eq!(after(says(0, 2, 4)), Some(2));
        assert_eq!(after(says(0, 1, 3)), Some(2));
        assert_eq!(after(says(0, -1, 5)), None);
        assert_eq!(after(says(0, 2, 4)), None);
        assert_eq!(after(says(-1, 2, 9)), None);
        assert_eq!(after(says(0, 1, 6)), Some(1));
    }
}
