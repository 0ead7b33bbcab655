//! The client as commands use it: each call blocks.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use futures_lite::future::block_on;
use kafka_protocol::protocol::Request;

use super::failure::{is_transient, refused};
use super::layout::{Broker, Layout, Node};
use super::{Blocking, Client, Target};
use crate::protocol::operator::{Answer, Question};

const RETRY_AFTER: Duration = Duration::from_millis(100);

pub type Cluster = Client<Blocking>;

impl Cluster {
    pub fn call_any<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.call(Target::Any, request)
    }

    pub fn call<'a, R: Request>(&mut self, to: impl Into<Target<'a>>, request: &R) -> Result<R::Response> {
        block_on(self.request(to.into(), request))
    }

    /// The version that `call` would use, or `None` if the broker does not serve the request.
    pub fn version<R: Request>(&mut self, to: Target) -> Result<Option<i16>> {
        block_on(self.with_connection(to, async |connection| Ok(connection.version::<R>().ok())))
    }

    /// A refusal comes back as an error.
    pub fn ask(&mut self, node: Node, question: &Question) -> Result<Answer> {
        let frame = block_on(self.with_connection(node.into(), async |connection| {
            let frame = connection.exchange_frame(question.frame()).await;
            frame.with_context(|| format!("broker {node} did not answer a request that only bobbin serves"))
        }))?;
        match Answer::parse(&frame).map_err(|_| anyhow!("the answer of broker {node} is malformed"))? {
            Answer::Refused { code, message } => Err(refused(code, Some(&message))),
            answer => Ok(answer),
        }
    }

    pub fn layout(&mut self) -> Result<Layout> {
        block_on(self.metadata(None))
    }

    /// Leaves out the topics that do not exist.
    pub fn layout_of(&mut self, topics: impl IntoIterator<Item: AsRef<str>>) -> Result<Layout> {
        let topics = Vec::from_iter(topics);
        let mut names: Vec<&str> = topics.iter().map(AsRef::as_ref).collect();
        names.sort_unstable();
        names.dedup();
        block_on(self.metadata(Some(&names)))
    }

    pub fn live_brokers(&mut self) -> Result<BTreeMap<Node, Broker>> {
        Ok(block_on(self.metadata(Some(&[])))?.brokers)
    }

    pub fn silent_brokers(&mut self) -> BTreeMap<Node, Error> {
        block_on(self.probe_brokers())
    }

    /// Repeats `attempt` while leaders or coordinators change, until the timeout.
    pub fn retrying<T>(&mut self, attempt: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        self.retrying_if(RETRY_AFTER, is_transient, attempt)
    }

    pub fn retrying_if<T>(
        &mut self,
        pause: Duration,
        may_pass: fn(&Error) -> bool,
        mut attempt: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        block_on(self.retry(pause, may_pass, async |cluster| attempt(cluster)))
    }
}
