//! How far behind the groups are that this broker coordinates. It is worked out for each scrape, with one question to
//! each leader.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;

use super::{Coordinate, Inspect, Shard};
use crate::coordinator::group::{self, Groups, OFFSETS_TOPIC, Position};
use crate::env::{Env, timeout};
use crate::metrics::{Sheet, families};
use crate::protocol::peer::{self, Purpose};
use crate::types::{NodeId, Offset, PartitionId};

const MAX_POSITIONS: usize = 200_000;
const PER_TURN: usize = 2048;
const TIMEOUT: Duration = Duration::from_secs(2);

impl<E: Env> Shard<E> {
    pub async fn report_lag(self: &Rc<Self>, sheet: &mut Sheet) {
        let (positions, image) = (positions(self).await, self.view().image.clone());
        let mut by_leader = BTreeMap::<NodeId, BTreeSet<PartitionId>>::new();
        for some in positions.chunks(PER_TURN) {
            for (leader, id) in some.iter().filter_map(|at| Some((image.partition(at.id)?.leader?, at.id))) {
                by_leader.entry(leader).or_default().insert(id);
            }
            self.env.yield_now().await;
        }
        let ask = async |(leader, ids)| {
            let ids = Vec::from_iter(ids);
            let ends = timeout(&self.env, TIMEOUT, ask_watermarks(self, leader, &ids)).await;
            ids.into_iter().zip(ends.and_then(Result::ok).unwrap_or_default())
        };
        let (answers, limit) =
            (join_all(by_leader.into_iter().map(ask)).await, self.live().live.partitions_with_series);
        let is_large = positions.len() > PER_TURN;
        let add_up = move || {
            let (ends, mut lags): (BTreeMap<_, _>, _) = (answers.into_iter().flatten().collect(), BTreeMap::new());
            for Position { group, id, offset } in positions {
                let lag = ends.get(&id).copied().flatten().map(|end| end.0.saturating_sub(offset.max(0)).max(0));
                // A sum without one of its partitions would look like progress.
                let sum = lags.entry((group, id.topic)).or_insert(Some(0_i64));
                *sum = sum.zip(lag).map(|(sum, lag)| sum.saturating_add(lag));
            }
            let mut lags: Vec<_> = lags.into_iter().filter_map(|(key, lag)| Some((lag?, key))).collect();
            lags.sort_unstable_by(|a, b| b.cmp(a));
            let mut sheet = Sheet::default();
            for (lag, (group, topic)) in lags.into_iter().take(limit) {
                let group = &group[..group.floor_char_boundary(255)];
                image.topic(topic).inspect(|topic| sheet.add(&families::CONSUMER_LAG, [group, &topic.name], lag));
            }
            sheet
        };
        sheet.merge(self.env.offload_if(is_large, add_up).await);
    }
}

async fn positions<E: Env>(shard: &Rc<Shard<E>>) -> Vec<Position> {
    let (view, mut positions) = (shard.view(), Vec::new());
    for route in view.by_name(OFFSETS_TOPIC).into_iter().flat_map(|topic| topic.local_routes()) {
        let mut page = Some(None);
        while let Some(after) = page.take().filter(|_| positions.len() < MAX_POSITIONS) {
            let request = Coordinate::<Groups>(route.id, group::Request::Positions(after));
            if let Ok(group::Response::Positions(found, next)) = shard.ask(route.shard, request).await {
                positions.extend(found);
                page = next.map(Some);
                shard.env.yield_now().await;
            }
        }
    }
    positions
}

async fn ask_watermarks<E: Env>(
    shard: &Rc<Shard<E>>,
    leader: NodeId,
    ids: &Vec<PartitionId>,
) -> io::Result<Vec<Option<Offset>>> {
    if leader == shard.config.node_id {
        return Ok(watermarks(shard, ids).await);
    }
    let incarnation = shard.cluster().identity.incarnation;
    let link = shard.dial_broker(leader, Purpose::Watermarks { to: leader, incarnation }).await?;
    peer::send(&link, ids).await?;
    peer::receive(&link).await
}

pub async fn serve_watermarks<E: Env>(shard: &Rc<Shard<E>>, link: E::Link) {
    let answer = async {
        let ids: Vec<PartitionId> = peer::receive(&link).await?;
        peer::send(&link, &watermarks(shard, &ids[..ids.len().min(2 * MAX_POSITIONS)]).await).await
    };
    timeout(&shard.env, TIMEOUT, answer).await;
}

async fn watermarks<E: Env>(shard: &Rc<Shard<E>>, ids: &[PartitionId]) -> Vec<Option<Offset>> {
    let mut ends = Vec::new();
    for some in ids.chunks(PER_TURN) {
        let view = shard.view();
        let ask = |&id| view.route(id).ok().map(|route| shard.ask(route.shard, Inspect(id)));
        for ticket in Vec::from_iter(some.iter().map(ask)) {
            let replica = if let Some(ticket) = ticket { ticket.await.ok() } else { None };
            ends.push(replica.map(|replica| replica.committed));
        }
        shard.env.yield_now().await;
    }
    ends
}
