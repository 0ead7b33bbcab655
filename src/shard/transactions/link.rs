//! The two ends of a link that carries requests for leaders. All that a shard has for a node in one turn travels in
//! one frame. Responses come back in any order.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::{LeaderRequest, LeaderResponse};
use crate::env::{Env, Link, Promise, Signal, timeout};
use crate::protocol::peer;
use crate::types::{ErrorCode, LeaderEpoch, PartitionId};

/// On one link, at either end.
const MAX_UNANSWERED: usize = 16_384;
const REQUESTS_PER_FRAME: usize = 1024;
const TICK: Duration = Duration::from_millis(250);
/// A link that owes responses is given up after this many ticks in silence, and one that owes none after more.
const SILENT_TICKS: u32 = 20;
const IDLE_TICKS: u32 = 240;
/// The serving end waits longer, so that it never closes a link that is about to be used.
const LONGEST_IDLENESS: Duration = Duration::from_secs(300);

/// The asking end.
#[derive(Default)]
pub struct Outgoing {
    unsent: RefCell<Vec<(u64, LeaderRequest)>>,
    unanswered: RefCell<BTreeMap<u64, Awaited>>,
    issued: Cell<u64>,
    silent_ticks: Cell<u32>,
    has_work: Signal,
}

struct Awaited {
    partition: PartitionId,
    leader_epoch: LeaderEpoch,
    response: Rc<Promise<LeaderResponse>>,
}

impl Outgoing {
    pub fn queue(&self, request: LeaderRequest) -> impl Future<Output = LeaderResponse> + use<> {
        let (mut unsent, mut unanswered) = (self.unsent.borrow_mut(), self.unanswered.borrow_mut());
        let response = Rc::new(Promise::default());
        if unanswered.len().max(unsent.len()) >= MAX_UNANSWERED {
            response.keep(Err(ErrorCode::NetworkException));
        } else {
            if unanswered.is_empty() {
                self.silent_ticks.set(0);
            }
            let LeaderRequest { partition, leader_epoch, .. } = request;
            let number = self.issued.replace(self.issued.get() + 1);
            unanswered.insert(number, Awaited { partition, leader_epoch, response: response.clone() });
            unsent.push((number, request));
            self.has_work.notify();
        }
        async move { response.wait().await.clone() }
    }

    /// Runs until the link fails.
    pub async fn exchange(&self, env: &impl Env, link: &impl Link) -> io::Result<()> {
        future::or(self.send_requests(env, link), self.take_responses(link)).await
    }

    /// Ends when the link has been silent too long. Meanwhile frees the requests of a leader that has been replaced,
    /// since it may never answer.
    pub async fn watch(&self, env: &impl Env, is_led_in: impl Fn(PartitionId, LeaderEpoch) -> bool) -> io::Result<()> {
        loop {
            env.sleep(TICK).await;
            self.silent_ticks.update(|ticks| ticks + 1);
            let mut unanswered = self.unanswered.borrow_mut();
            let stale = unanswered.extract_if(.., |_, awaited| !is_led_in(awaited.partition, awaited.leader_epoch));
            stale.for_each(|(_, awaited)| awaited.response.keep(Err(ErrorCode::NotLeaderOrFollower)));
            if self.silent_ticks.get() > if unanswered.is_empty() { IDLE_TICKS } else { SILENT_TICKS } {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
    }

    pub fn fail_all(&self) {
        self.unanswered.take().values().for_each(|awaited| awaited.response.keep(Err(ErrorCode::NetworkException)));
    }

    async fn send_requests(&self, env: &impl Env, link: &impl Link) -> io::Result<()> {
        loop {
            self.has_work.until(|| !self.unsent.borrow().is_empty()).await;
            let count = self.unsent.borrow().len().min(REQUESTS_PER_FRAME);
            let frame: Vec<_> = self.unsent.borrow_mut().drain(..count).collect();
            peer::send(link, &frame).await?;
            if count == REQUESTS_PER_FRAME {
                env.yield_now().await;
            }
        }
    }

    async fn take_responses(&self, link: &impl Link) -> io::Result<()> {
        loop {
            for (number, response) in peer::receive::<Vec<(u64, LeaderResponse)>>(link).await? {
                if let Some(awaited) = self.unanswered.borrow_mut().remove(&number) {
                    awaited.response.keep(response);
                }
            }
            self.silent_ticks.set(0);
            future::yield_now().await;
        }
    }
}

/// The serving end. It takes no more requests once `is_newest` says that a later link has replaced it.
pub async fn answer<F: Future<Output = LeaderResponse>>(
    env: &impl Env,
    link: &impl Link,
    is_newest: impl Fn() -> bool,
    handle: impl Fn(LeaderRequest) -> F,
) -> io::Result<()> {
    enum Event {
        Frame(io::Result<Vec<(u64, LeaderRequest)>>),
        Done(Option<(u64, LeaderResponse)>),
    }
    let mut running = FuturesUnordered::new();
    loop {
        let frame = async { Event::Frame(peer::receive(link).await) };
        let event = match running.len() {
            0 => timeout(env, LONGEST_IDLENESS, frame).await.ok_or(io::ErrorKind::TimedOut)?,
            MAX_UNANSWERED.. => Event::Done(running.next().await),
            _ => future::or(running.next().map(Event::Done), frame).await,
        };
        match event {
            Event::Frame(requests) => {
                let requests = requests?;
                if requests.len() > REQUESTS_PER_FRAME {
                    return Err(io::ErrorKind::InvalidData.into());
                }
                if !is_newest() {
                    return Ok(());
                }
                for (number, request) in requests {
                    running.push(handle(request).map(move |response| (number, response)));
                }
                future::yield_now().await;
            }
            Event::Done(first) => {
                let more = std::iter::from_fn(|| running.next().now_or_never().flatten());
                let responses: Vec<_> = first.into_iter().chain(more).collect();
                timeout(env, LONGEST_IDLENESS, peer::send(link, &responses)).await.ok_or(io::ErrorKind::TimedOut)??;
            }
        }
    }
}
