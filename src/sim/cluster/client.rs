//! The client as workloads use it: it picks brokers at random, gives errors as codes, and remembers who leads.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{ApiKey, MetadataRequest, TransactionalId};
use kafka_protocol::protocol::Request;

use super::Cluster;
use super::shape::{BROKER_PORT, host_of};
use crate::client::failure::{Silent, Unreachable};
pub use crate::client::layout::topic_name;
use crate::client::on_env::{OnEnv, TimedLink};
use crate::client::{self, Target};
use crate::env::timeout;
use crate::sim::executor::Sim;
use crate::types::{ErrorCode, PartitionId};

const REQUEST_TIME: Duration = Duration::from_millis(1500);

type Connection = client::Connection<TimedLink<Sim>>;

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
    inner: client::Client<OnEnv<Sim>>,
    routes: BTreeMap<PartitionId, Route>,
    /// As Kafka's clients do, it never goes back to a leader of an earlier epoch.
    epochs: BTreeMap<PartitionId, i32>,
}

pub fn verdict(code: i16) -> Result<(), ErrorCode> {
    ErrorCode::try_from_code(code).map_or(Ok(()), Err)
}

impl Client {
    pub fn new(cluster: &Rc<Cluster>) -> Self {
        let inner = client::Client::new(OnEnv { env: cluster.sim(), timeout: REQUEST_TIME }, Vec::new());
        let (routes, epochs) = Default::default();
        Self { cluster: cluster.clone(), avoided: None, transactional_id: None, versions: &[], inner, routes, epochs }
    }

    /// Sends all at once, and gives the answers that came in time.
    pub async fn call_all<R: Request>(&mut self, node: i32, requests: &[R]) -> Vec<R::Response> {
        let chosen = self.versions.iter().find(|(key, _)| *key as i16 == R::KEY).map(|&(_, version)| version);
        let mut answers = Vec::new();
        let exchange = self.exchange(node, async |connection| {
            let version = chosen.unwrap_or_else(|| connection.version::<R>().unwrap());
            for request in requests {
                connection.send(version, request).await?;
            }
            for _ in requests {
                answers.push(connection.receive::<R>(version).await?);
            }
            Ok(())
        });
        exchange.await;
        answers
    }

    /// Gives `work` the connection to `node`, until it is done, the connection fails or the time is up.
    pub async fn exchange(&mut self, node: i32, work: impl AsyncFnOnce(&mut Connection) -> anyhow::Result<()>) {
        let address = format!("{}:{BROKER_PORT}", host_of(node));
        let exchange = self.inner.with_connection(Target::Address(&address), work);
        // Boxed, or each caller's future would hold all of it.
        if let Some(Err(error)) = timeout(&self.cluster.sim(), REQUEST_TIME, Box::pin(exchange)).await {
            let Some(Unreachable::Broker(cause)) = error.downcast_ref() else { panic!("{error:#}") };
            assert!(cause.is::<io::Error>() || cause.is::<Silent>(), "only the network may fail a request: {cause:#}");
        }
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
