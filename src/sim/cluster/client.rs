//! A Kafka client's connections, and its knowledge of who leads.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{ApiKey, MetadataRequest, ResponseHeader, TopicName, TransactionalId};
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request, StrBytes};

use super::Cluster;
use super::shape::{BROKER_PORT, host_of};
use crate::api::SERVED;
use crate::client::encode_request;
use crate::env::{Link, Network, timeout};
use crate::sim::stream::SimLink;
use crate::types::{ErrorCode, PartitionId};

const REQUEST_TIME: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub node: i32,
    pub epoch: i32,
}

pub struct Client {
    pub cluster: Rc<Cluster>,
    /// A broker that is asked nothing which another could answer.
    pub avoided: Option<i32>,
    pub transactional_id: Option<TransactionalId>,
    /// Versions to use in place of the newest.
    pub versions: &'static [(ApiKey, i16)],
    links: BTreeMap<i32, SimLink>,
    routes: BTreeMap<PartitionId, Route>,
    /// As Kafka's clients do, it never goes back to a leader of an earlier epoch.
    epochs: BTreeMap<PartitionId, i32>,
}

pub fn topic_name(name: &str) -> TopicName {
    StrBytes::from_string(name.into()).into()
}

pub fn verdict(code: i16) -> Result<(), ErrorCode> {
    ErrorCode::try_from_code(code).map_or(Ok(()), Err)
}

impl Client {
    pub fn new(cluster: &Rc<Cluster>) -> Self {
        let (links, routes, epochs) = Default::default();
        Self { cluster: cluster.clone(), avoided: None, transactional_id: None, versions: &[], links, routes, epochs }
    }

    /// Sends all at once, and gives the answers that came in time.
    pub async fn call_all<R: Request>(&mut self, node: i32, requests: &[R]) -> Vec<R::Response> {
        let (_, served) = SERVED.iter().find(|(key, _)| *key as i16 == R::KEY).expect("the request is served");
        let chosen = self.versions.iter().find(|(key, _)| *key as i16 == R::KEY);
        let version = chosen.map_or(R::VERSIONS.max.min(*served.end()), |&(_, version)| version);
        let (sim, mut answers) = (self.cluster.sim(), Vec::new());
        let known = self.links.remove(&node);
        let exchange = async {
            let link = match known {
                Some(link) => link,
                None => sim.connect(&host_of(node), BROKER_PORT).await.ok()?,
            };
            for (number, request) in (0..).zip(requests) {
                let mut frame = Vec::new();
                encode_request(request, version, number, &mut frame).unwrap();
                link.send(vec![Bytes::from(frame).slice(size_of::<i32>()..)]).await.ok()?;
            }
            while answers.len() < requests.len() {
                let mut frame = link.receive().await.ok()?;
                let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
                assert_eq!(header.correlation_id, answers.len() as i32, "answers come in order");
                answers.push(R::Response::decode(&mut frame, version).unwrap());
            }
            Some(link)
        };
        let link = timeout(&sim, REQUEST_TIME, exchange).await.flatten();
        self.links.extend(link.map(|link| (node, link)));
        answers
    }

    /// `NetworkException` if no answer came.
    pub async fn call<R: Request>(&mut self, node: i32, request: R) -> Result<R::Response, ErrorCode> {
        self.call_all(node, &[request]).await.pop().ok_or(ErrorCode::NetworkException)
    }

    pub async fn call_any<R: Request>(&mut self, request: R) -> Result<R::Response, ErrorCode> {
        let brokers = self.cluster.shape.brokers.iter().copied().filter(|&node| Some(node) != self.avoided);
        self.call(self.cluster.pick(&Vec::from_iter(brokers)), request).await
    }

    pub async fn leader(&mut self, id: PartitionId) -> Result<Route, ErrorCode> {
        if let Some(&route) = self.routes.get(&id) {
            return Ok(route);
        }
        let topic = MetadataRequestTopic::default().with_topic_id(id.topic.0).with_name(None);
        let response = self.call_any(MetadataRequest::default().with_topics(Some(vec![topic]))).await?;
        let found = response.topics[0].partitions.get(id.index as usize).ok_or(ErrorCode::UnknownTopicId)?;
        let (route, newest) =
            (Route { node: found.leader_id.0, epoch: found.leader_epoch }, self.epochs.entry(id).or_default());
        if route.node < 0 || route.epoch < *newest {
            return Err(ErrorCode::LeaderNotAvailable);
        }
        *newest = route.epoch;
        self.routes.insert(id, route);
        Ok(route)
    }

    /// After an error.
    pub async fn back_off(&mut self) {
        self.routes.clear();
        self.cluster.world.sleep(self.cluster.some_ms(20..400)).await;
    }
}
