//! The connections of one command, each opened when it is first needed.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::protocol::Request;

use super::failure::{Unreachable, is_transient, refused};
use super::layout::{Broker, Layout, Node, topic_name};
use super::{Access, Connection};
use crate::protocol::operator::{Answer, Question};

const RETRY_AFTER: Duration = Duration::from_millis(100);

pub struct Cluster {
    bootstrap: Vec<String>,
    access: Access,
    timeout: Duration,
    /// `None` stands for whichever broker answered first. It is kept, so that a command sees its own changes.
    connections: BTreeMap<Option<Node>, Connection>,
    /// The live brokers of the last metadata.
    brokers: BTreeMap<Node, Broker>,
}

impl Cluster {
    pub fn new(bootstrap: Vec<String>, access: Access, timeout: Duration) -> Self {
        Self { bootstrap, access, timeout, connections: BTreeMap::new(), brokers: BTreeMap::new() }
    }

    /// For a request's own time limit: short enough that the broker's verdict comes before the socket gives up.
    pub fn timeout_ms(&self) -> i32 {
        (self.timeout.as_millis() * 9 / 10).try_into().unwrap_or(i32::MAX)
    }

    pub fn call_any<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.call_at(None, request)
    }

    pub fn call<R: Request>(&mut self, node: Node, request: &R) -> Result<R::Response> {
        self.call_at(Some(node), request)
    }

    /// The version that `call_any` would use, or `None` if the broker does not serve the request.
    pub fn version<R: Request>(&mut self) -> Result<Option<i16>> {
        Ok(self.connection(None)?.version::<R>().ok())
    }

    /// A refusal comes back as an error.
    pub fn ask(&mut self, node: Node, question: &Question) -> Result<Answer> {
        let frame = self.exchange(Some(node), |connection| {
            let frame = connection.exchange_frame(&question.frame());
            frame.with_context(|| format!("broker {node} did not answer a request that only bobbin serves"))
        })?;
        match Answer::parse(&frame).map_err(|_| anyhow!("the answer of broker {node} is malformed"))? {
            Answer::Refused { code, message } => Err(refused(code, Some(&message))),
            answer => Ok(answer),
        }
    }

    pub fn layout(&mut self) -> Result<Layout> {
        self.metadata(None)
    }

    /// Leaves out the topics that do not exist.
    pub fn layout_of(&mut self, topics: impl IntoIterator<Item: AsRef<str>>) -> Result<Layout> {
        let mut names: Vec<_> = topics.into_iter().map(|name| topic_name(name.as_ref())).collect();
        names.sort();
        names.dedup();
        self.metadata(Some(names.into_iter().map(|n| MetadataRequestTopic::default().with_name(Some(n))).collect()))
    }

    pub fn live_brokers(&mut self) -> Result<BTreeMap<Node, Broker>> {
        Ok(self.metadata(Some(Vec::new()))?.brokers)
    }

    /// The brokers that the last metadata calls live but that cannot be reached, with the cause. Fencing takes a while,
    /// and never comes without a controller.
    pub fn silent_brokers(&mut self) -> BTreeMap<Node, anyhow::Error> {
        let (timeout, access, mut silent) = (self.timeout, &self.access, BTreeMap::new());
        thread::scope(|scope| {
            let dials = Vec::from_iter(self.brokers.iter().map(|(&node, broker)| {
                (node, scope.spawn(move || Connection::open_with(&broker.address, timeout, access)))
            }));
            for (node, dial) in dials {
                match dial.join().expect("a dial does not panic") {
                    Ok(connection) => _ = self.connections.insert(Some(node), connection),
                    Err(error) => _ = silent.insert(node, error),
                }
            }
        });
        silent
    }

    /// Repeats `attempt` while leaders or coordinators change, until the timeout.
    pub fn retrying<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + self.timeout;
        loop {
            match attempt(self) {
                Err(error) if is_transient(&error) && Instant::now() < deadline => thread::sleep(RETRY_AFTER),
                outcome => return outcome,
            }
        }
    }

    fn metadata(&mut self, topics: Option<Vec<MetadataRequestTopic>>) -> Result<Layout> {
        let request = MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(false);
        let was_open = self.connections.contains_key(&None);
        let response = match self.call_any(&request) {
            // A broker closes idle connections.
            Err(_) if was_open => self.call_any(&request)?,
            response => response?,
        };
        let layout = Layout::new(response)?;
        self.brokers.clone_from(&layout.brokers);
        Ok(layout)
    }

    fn call_at<R: Request>(&mut self, node: Option<Node>, request: &R) -> Result<R::Response> {
        self.connection(node)?.version::<R>()?;
        self.exchange(node, |connection| connection.call(request))
    }

    fn exchange<T>(&mut self, node: Option<Node>, exchange: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        exchange(self.connection(node)?).map_err(|error| {
            self.connections.remove(&node);
            Unreachable::Broker(error).into()
        })
    }

    fn connection(&mut self, node: Option<Node>) -> Result<&mut Connection> {
        if node.is_some_and(|node| !self.brokers.contains_key(&node)) {
            self.live_brokers()?;
        }
        let vacant = match self.connections.entry(node) {
            Entry::Occupied(open) => return Ok(open.into_mut()),
            Entry::Vacant(vacant) => vacant,
        };
        if let Some(node) = node {
            let broker = self.brokers.get(&node).with_context(|| format!("broker {node} is not running"));
            let opened = broker.and_then(|broker| Connection::open_with(&broker.address, self.timeout, &self.access));
            return Ok(vacant.insert(opened.map_err(Unreachable::Broker)?));
        }
        let learned = self.brokers.values().map(|broker| &broker.address).filter(|a| !self.bootstrap.contains(a));
        let addresses = Vec::from_iter(self.bootstrap.iter().chain(learned).cloned());
        let opened = Connection::bootstrap_with(&addresses, self.timeout, &self.access);
        Ok(vacant.insert(opened.map_err(Unreachable::Bootstrap)?))
    }
}
