//! The two ends of a link between brokers, before its purpose takes over.

use std::io;
use std::rc::Rc;

use tracing::warn;

use super::replication::repair;
use super::{Shard, lag};
use crate::env::Env;
use crate::protocol::peer::{self, Hello, Purpose};
use crate::types::NodeId;

impl<E: Env> Shard<E> {
    /// Has no timeout of its own.
    pub(super) async fn dial_broker(&self, node: NodeId, purpose: Purpose) -> io::Result<E::Link> {
        let listener = &self.config.cluster.peer_listener;
        let endpoint = self.cluster().brokers.get(&node).and_then(|broker| broker.endpoint_on(listener).cloned());
        let endpoint = endpoint.ok_or_else(|| io::Error::other(format!("it has no listener {listener}")))?;
        let hello = Hello { node: self.config.node_id, purpose, level: self.cluster().level };
        peer::dial_broker(&self.env, &endpoint.host, endpoint.port, &hello).await
    }

    pub async fn serve_broker(self: Rc<Self>, link: E::Link, hello: Hello) {
        let (Purpose::Replicate { to, incarnation, .. }
        | Purpose::Transact { to, incarnation, .. }
        | Purpose::Repair { to, incarnation, .. }
        | Purpose::Watermarks { to, incarnation }) = hello.purpose
        else {
            return;
        };
        if incarnation != self.cluster().identity.incarnation {
            return warn!("refusing a link from node {}, which belongs to another cluster", hello.node.0);
        }
        if to != self.config.node_id {
            return warn!("refusing a link from node {}, which takes this address for broker {}", hello.node.0, to.0);
        }
        match hello.purpose {
            Purpose::Transact { .. } => self.leader_channel.serve(&self, link, hello).await,
            Purpose::Watermarks { .. } => lag::serve_watermarks(&self, link).await,
            Purpose::Repair { .. } => repair::serve(&self, link).await,
            _ => self.replication.followers.serve(&self, link, hello).await,
        }
    }
}
