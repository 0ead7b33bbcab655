//! The client of a whole cluster: its connections, what it knows of the brokers, and retries. It does no I/O itself.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use futures_util::future::join_all;
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::protocol::Request;

use super::connection::{Connection, Transport};
use super::failure::Unreachable;
use super::layout::{Broker, Layout, Node, topic_name};
use crate::env::{Clock, first_success};

const HEAD_START: Duration = Duration::from_millis(250);

/// All that a client needs from the outside.
pub trait Driver {
    type Transport: Transport;

    fn clock(&self) -> &impl Clock;

    /// For one step, such as an answer, and for all the retries of one operation.
    fn timeout(&self) -> Duration;

    /// Gives a connection that has logged in.
    async fn connect(&self, address: &str) -> Result<Connection<Self::Transport>>;
}

/// Where a request goes.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// Whichever broker answered first. It is kept, so that a client sees its own changes.
    Any,
    Node(Node),
    Address(&'a str),
}

impl From<Node> for Target<'_> {
    fn from(node: Node) -> Self {
        Self::Node(node)
    }
}

impl<'a> From<&'a str> for Target<'a> {
    fn from(address: &'a str) -> Self {
        Self::Address(address)
    }
}

/// Opens each connection when it is first needed.
pub struct Client<D: Driver> {
    driver: D,
    bootstrap: Vec<String>,
    /// By address. `None` stands for `Target::Any`.
    connections: BTreeMap<Option<String>, Connection<D::Transport>>,
    /// The live brokers of the last metadata.
    brokers: BTreeMap<Node, Broker>,
}

impl<D: Driver> Client<D> {
    pub fn new(driver: D, bootstrap: Vec<String>) -> Self {
        Self { driver, bootstrap, connections: BTreeMap::new(), brokers: BTreeMap::new() }
    }

    /// For a request's own time limit: short enough that the broker's verdict comes before the driver gives up.
    pub fn timeout_ms(&self) -> i32 {
        (self.driver.timeout().as_millis() * 9 / 10).try_into().unwrap_or(i32::MAX)
    }

    pub async fn request<R: Request>(&mut self, to: Target<'_>, request: &R) -> Result<R::Response> {
        let address = self.address_of(to).await?;
        self.request_at(address, request).await
    }

    /// Lends `work` a connection, which is closed if that fails or is dropped.
    pub async fn with_connection<T>(
        &mut self,
        to: Target<'_>,
        work: impl AsyncFnOnce(&mut Connection<D::Transport>) -> Result<T>,
    ) -> Result<T> {
        let address = self.address_of(to).await?;
        self.exchange(address, work).await
    }

    /// Of these topics, less those that do not exist, or else of all.
    pub async fn metadata(&mut self, topics: Option<&[&str]>) -> Result<Layout> {
        let wanted = |name: &&str| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default().with_topics(topics.map(|names| names.iter().map(wanted).collect()));
        let (request, was_open) = (request.with_allow_auto_topic_creation(false), self.connections.contains_key(&None));
        let response = match self.request_at(None, &request).await {
            // A broker closes idle connections.
            Err(_) if was_open => self.request_at(None, &request).await?,
            response => response?,
        };
        let layout = Layout::new(response)?;
        self.brokers.clone_from(&layout.brokers);
        Ok(layout)
    }

    /// The brokers that the last metadata calls live but that cannot be reached, with the cause. Fencing takes a while,
    /// and never comes without a controller.
    pub async fn probe_brokers(&mut self) -> BTreeMap<Node, Error> {
        let outcomes = join_all(self.brokers.values().map(|broker| self.driver.connect(&broker.address))).await;
        let mut silent = BTreeMap::new();
        for ((&node, broker), outcome) in self.brokers.iter().zip(outcomes) {
            match outcome {
                Ok(connection) => _ = self.connections.insert(Some(broker.address.clone()), connection),
                Err(error) => _ = silent.insert(node, error),
            }
        }
        silent
    }

    /// Repeats `attempt` while its error may pass, until the timeout.
    pub async fn retry<T>(
        &mut self,
        pause: Duration,
        may_pass: fn(&Error) -> bool,
        mut attempt: impl AsyncFnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let deadline = self.driver.clock().now() + self.driver.timeout();
        loop {
            let (outcome, clock) = (attempt(self).await, self.driver.clock());
            match outcome {
                Err(error) if may_pass(&error) && clock.now() < deadline => clock.sleep(pause).await,
                outcome => return outcome,
            }
        }
    }

    async fn address_of(&mut self, to: Target<'_>) -> Result<Option<String>> {
        let node = match to {
            Target::Any => return Ok(None),
            Target::Address(address) => return Ok(Some(address.to_owned())),
            Target::Node(node) => node,
        };
        if !self.brokers.contains_key(&node) {
            self.metadata(Some(&[])).await?;
        }
        let broker = self.brokers.get(&node).with_context(|| format!("broker {node} is not running"));
        Ok(Some(broker.map_err(Unreachable::Broker)?.address.clone()))
    }

    async fn request_at<R: Request>(&mut self, address: Option<String>, request: &R) -> Result<R::Response> {
        // A request that is not served is no fault of the connection.
        let call = async |connection: &mut Connection<D::Transport>| match connection.version::<R>() {
            Ok(version) => connection.call(version, request).await.map(Ok),
            Err(unserved) => Ok(Err(unserved)),
        };
        self.exchange(address, call).await?
    }

    async fn exchange<T>(
        &mut self,
        address: Option<String>,
        work: impl AsyncFnOnce(&mut Connection<D::Transport>) -> Result<T>,
    ) -> Result<T> {
        let mut connection = match (self.connections.remove(&address), &address) {
            (Some(open), _) => open,
            (None, Some(address)) => self.driver.connect(address).await.map_err(Unreachable::Broker)?,
            (None, None) => self.connect_to_any().await.map_err(Unreachable::Bootstrap)?,
        };
        connection.renew_login(self.driver.clock().now()).await.map_err(Unreachable::Broker)?;
        let outcome = work(&mut connection).await.map_err(Unreachable::Broker)?;
        self.connections.insert(address, connection);
        Ok(outcome)
    }

    async fn connect_to_any(&self) -> Result<Connection<D::Transport>> {
        let learned = self.brokers.values().map(|broker| &broker.address).filter(|it| !self.bootstrap.contains(it));
        let addresses = Vec::from_iter(self.bootstrap.iter().chain(learned));
        race(self.driver.clock(), addresses.into_iter().map(|address| self.driver.connect(address))).await
    }
}

/// The first success, or an error that names every failure.
pub(super) async fn race<T>(
    clock: &impl Clock,
    attempts: impl ExactSizeIterator<Item: Future<Output = Result<T>>>,
) -> Result<T> {
    first_success(clock, HEAD_START, attempts).await.map_err(|errors| {
        let mut failures = Vec::from_iter(errors.iter().map(|error| format!("{error:#}")));
        failures.dedup();
        anyhow!("{}", failures.join("; "))
    })
}
