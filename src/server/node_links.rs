//! The links that other nodes have made to one shard. Each lasts only while its user has the right ClusterAction.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use tracing::warn;

use crate::api::Access;
use crate::config::BrokerConfig;
use crate::connection::Channel;
use crate::env::Signal;
use crate::metadata::Image;
use crate::net::{LinkCloser, PeerLink, Socket};
use crate::runtime::Tcp;
use crate::security::acl::Acls;

pub struct NodeLinks {
    config: Arc<BrokerConfig>,
    /// Those that have ended are dropped before it grows, so it is bounded as connections are.
    admitted: RefCell<Vec<Admitted>>,
}

struct Admitted {
    user: Arc<str>,
    peer: IpAddr,
    link: LinkCloser<Tcp>,
}

impl NodeLinks {
    pub fn new(config: Arc<BrokerConfig>) -> Rc<Self> {
        Rc::new(Self { config, admitted: RefCell::default() })
    }

    /// The audit log has a refusal, at a rate that a flood cannot raise.
    pub fn admit(&self, channel: Channel<Socket<Tcp>>, image: &Image) -> Option<PeerLink<Tcp>> {
        let (user, peer) = (channel.user(), channel.peer.ip());
        let link = Access::new(&self.config, image, &user, peer).admits_node().then(|| channel.into_link())?;
        let mut admitted = self.admitted.borrow_mut();
        if admitted.len() == admitted.capacity() {
            admitted.retain(|it| it.link.is_open());
        }
        admitted.push(Admitted { user, peer, link: link.closer() });
        Some(link)
    }

    /// Judges all links again whenever the ACLs change. Without an authorizer it returns at once.
    pub async fn watch(&self, changed: &Signal, latest: impl Fn() -> Image) {
        while self.config.authorizer.is_some() {
            let acls = self.close_denied(latest());
            changed.until(|| !Arc::ptr_eq(&latest().acls, &acls)).await;
        }
    }

    fn close_denied(&self, image: Image) -> Arc<Acls> {
        self.admitted.borrow_mut().retain(|Admitted { user, peer, link }| {
            if link.is_open() && !Access::new(&self.config, &image, user, *peer).admits_node() {
                warn!("closing a link from the node at {peer}, since user {user:?} has lost the right ClusterAction");
                link.close();
                return false;
            }
            link.is_open()
        });
        image.acls
    }
}
