//! What a node says of itself and its cluster on the admin listener.

use super::Node;
use crate::env::Env;
use crate::metadata::{BrokerState, Image};
use crate::metrics::{Sheet, families};

impl<E: Env> Node<E> {
    /// Why it should get no clients, if anything says so.
    pub fn unreadiness(&self) -> Option<String> {
        let problem = match self.first_shard.get() {
            _ if self.is_stopping.get() => "it is stopping",
            _ if !self.is_ready.get() => "it is starting",
            None => self.quorum().and_then(|quorum| quorum.leader()).map_or("the quorum has no leader", |_| ""),
            // Leaders serve on without a controller, and all brokers would leave a load balancer at once.
            Some(shard) => return shard.unreadiness(),
        };
        (!problem.is_empty()).then(|| problem.to_owned())
    }

    pub fn report(&self, sheet: &mut Sheet) {
        sheet.set(&families::READY, [], self.unreadiness().is_none());
        if let Some(controller) = self.controller() {
            let (status, image) = (controller.quorum.status(), controller.quorum.image());
            sheet.set(&families::ACTIVE_CONTROLLER, [], controller.status().is_some());
            sheet.set(&families::QUORUM_TERM, [], status.term);
            sheet.set(&families::QUORUM_VOTERS, [], status.voters.len());
            let linked = status.voters.iter().filter(|voter| controller.quorum.is_linked(voter.node));
            sheet.set(&families::QUORUM_LIVE_VOTERS, [], linked.count());
            if !self.config.cluster.is_broker {
                report_cluster(&image, sheet);
            }
        }
        if self.config.cluster.is_broker {
            sheet.set(&families::CONTROLLER_CONNECTED, [], self.commands.borrow().away_since().is_none());
            report_cluster(self.metadata.borrow().image(), sheet);
        }
    }
}

fn report_cluster(image: &Image, sheet: &mut Sheet) {
    let live = image.brokers.values().filter(|broker| broker.state != BrokerState::Fenced).count();
    sheet.set(&families::LIVE_BROKERS, [], live);
    sheet.set(&families::FENCED_BROKERS, [], image.brokers.len() - live);
    sheet.set(&families::OFFLINE_PARTITIONS, [], image.leaderless().count());
    sheet.set(&families::MOVING_PARTITIONS, [], image.moving().count());
}
