//! One client's connection. Consecutive produces overlap, so that many share a disk write. Any other request waits
//! for those before it and runs alone. Responses leave in the order of their requests.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_lite::future;
use kafka_protocol::messages::ApiKey;
use tracing::{debug, info};

use super::affinity::Affinity;
use super::authentication::{self, Authentication, Candidate, Denial, Users};
use super::budget::{Claim, SMALL_BYTES, Standing};
use super::connections::{Client, Connections};
use super::links;
use super::pipeline::Pipeline;
use super::presence::{Holding, Presence};
use super::workers::Seat;
use crate::api::{Call, Caller, Fatal, Produce, Start};
use crate::env::{Clock, Env, Priority, timeout};
use crate::protocol::operator::Question;
use crate::protocol::output::Output;
use crate::protocol::peer::{BadHello, Hello};
use crate::runtime::{Frames, LooseSocket, ReadError, Socket};
use crate::types::ShardId;

/// A client that leaves this much unread is not read from either.
const MAX_UNSENT_BYTES: usize = 256 << 10;
/// A socket that is always ready never yields by itself. A connection does after about this many bytes of work.
const WORK_PER_TURN: usize = 512 << 10;
const WORK_PER_REQUEST: usize = 2 << 10;
/// Coding an item of a request or response takes far longer than copying its bytes, as records are.
const WORK_PER_CODED_BYTE: usize = 32;
/// Other tasks get a turn after each piece of this size in a frame.
const FRAME_PIECE_BYTES: usize = 2 << 20;
const LINGER_TIME: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
pub enum End {
    #[error("the client closed it")]
    Closed,
    #[error("the broker is stopping")]
    Stopping,
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error("it stalled while unfinished requests and unread responses were over their share of memory.budget.bytes")]
    Stalled,
    #[error("a {0:?} request has more items than a shard's part of memory.budget.bytes can hold")]
    TooHeavy(ApiKey),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Frame(ReadError),
    #[error(transparent)]
    Request(#[from] Fatal),
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error(transparent)]
    Hello(#[from] BadHello),
    #[error(
        "another node takes this listener for its own: check inter.broker.listener.name and controller.quorum.voters"
    )]
    WrongListener,
    #[error("a request of the bobbin command is malformed, or of another version")]
    BadQuestion,
}

enum Step {
    Yield,
    Alone(Call),
    /// A produce that is to be judged again.
    InTurn(Call),
    Operator(Question),
    /// It is over a quota until then.
    Rest(Duration),
    Reauthenticate(Bytes),
    Move(ShardId),
    /// It is not a client but another node.
    BecomeLink(Hello),
}

pub struct Connection<'a> {
    shared: &'a Connections,
    presence: &'a Rc<Presence>,
    peer: SocketAddr,
    caller: Rc<Caller>,
    authentication: Authentication,
    address_seat: Option<Seat>,
    socket: Socket,
    frames: Frames,
    affinity: Affinity,
    output: Output,
    produces: Pipeline<'a>,
    /// Read ahead while a request waited.
    next_frame: Option<Bytes>,
    /// What follows once the produces are answered.
    after_produces: Option<Result<Step, End>>,
    /// The memory of the request that is served alone, or waits to be.
    serving: usize,
    work: usize,
    breather: Option<Pin<Box<dyn Future<Output = ()> + 'a>>>,
}

impl<'a> Connection<'a> {
    pub fn new(shared: &'a Connections, presence: &'a Rc<Presence>, client: Client) -> Self {
        let Client { stream, peer, listener, authentication, address_seat, frames, affinity } = client;
        Self {
            shared,
            presence,
            peer,
            caller: Rc::new(Caller::new(listener, peer.ip(), authentication.user())),
            authentication,
            address_seat,
            affinity,
            socket: Socket::adopt(stream),
            frames,
            output: Output::default(),
            produces: Pipeline::new(shared),
            next_frame: None,
            after_produces: None,
            serving: 0,
            work: 0,
            breather: None,
        }
    }

    pub async fn serve(mut self) {
        self.presence.set_waker(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
        let mut served = self.admit().await;
        let end = loop {
            if let Err(end) = served {
                break end;
            }
            served = match poll_fn(|cx| self.poll_holding(cx, Self::poll_step)).await {
                Ok(Step::Alone(call)) => self.serve_alone(call).await,
                Ok(Step::InTurn(call)) => {
                    self.serving = 0;
                    self.start_produce(call).map(|next| self.after_produces = next.map(Ok))
                }
                Ok(Step::Operator(question)) => {
                    self.output = self.shared.api.answer_operator(question, &self.caller).await;
                    Ok(())
                }
                Ok(Step::Rest(until)) => self.rest(until).await,
                Ok(Step::Reauthenticate(frame)) => authentication::renew(self.shared.env(), &mut self, frame).await,
                Ok(Step::Move(shard)) => match self.socket.release() {
                    Ok(stream) => return self.shared.workers.seat(shard.index(), self.into_client(stream)),
                    // Without a spare descriptor, or with a fetch unread, it stays here, which is only slower.
                    Err(_) => Ok(()),
                },
                Ok(Step::BecomeLink(hello)) => match self.socket.release() {
                    Ok(stream) => return links::pass_follower(&self.shared.workers, self.into_client(stream), hello),
                    Err(error) => Err(error.into()),
                },
                Ok(Step::Yield) => {
                    self.shared.env().yield_now().await;
                    self.work = 0;
                    Ok(())
                }
                Err(end) => Err(end),
            };
        };
        match end {
            End::Closed | End::Stopping | End::Idle | End::Io(_) => {
                debug!("the connection from {} has ended: {end}", self.peer)
            }
            _ => info!("closing the connection from {}: {end}", self.peer),
        }
        self.shared.budget.step_out(self.presence);
        self.shared.budget.repay(self.presence);
        self.produces.abandon(&self.caller).await;
        if matches!(end, End::Stopping) {
            timeout(self.shared.env(), LINGER_TIME, self.linger()).await;
        }
    }

    async fn admit(&mut self) -> Result<(), End> {
        let shared = self.shared;
        // Stopping wakes every connection, also one that waits in a TLS handshake.
        let stop = poll_fn(|_| if shared.draining.get() { Poll::Ready(Err(End::Stopping)) } else { Poll::Pending });
        future::or(authentication::admit(shared.env(), self), stop).await?;
        self.caller.authenticate(self.authentication.user());
        Ok(())
    }

    fn into_client(self, stream: LooseSocket) -> Client {
        let Self { peer, caller, authentication, address_seat, frames, affinity, .. } = self;
        Client { stream, peer, listener: caller.listener.clone(), authentication, address_seat, frames, affinity }
    }

    async fn rest(&mut self, until: Duration) -> Result<(), End> {
        let env = self.shared.env();
        let end = poll_fn(|cx| self.poll_holding(cx, Self::poll_end));
        timeout(env, until.saturating_sub(env.now()), end).await.transpose().map(drop)
    }

    /// Closing with requests unread would reset the connection, and with it answers that are still on their way.
    async fn linger(&mut self) -> io::Result<()> {
        self.socket.finish_sending()?;
        let mut discarded = BytesMut::with_capacity(16 << 10);
        while poll_fn(|cx| self.socket.poll_receive(cx, &mut discarded, usize::MAX)).await? > 0 {
            discarded.clear();
            self.shared.env().yield_now().await;
        }
        Ok(())
    }

    /// Polls, and tells the shard what this connection holds while it waits.
    fn poll_holding<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Self, &mut Context<'_>) -> Poll<Result<T, End>>,
    ) -> Poll<Result<T, End>> {
        if self.presence.evicted.get() {
            return Poll::Ready(Err(End::Stalled));
        }
        self.shared.budget.step_out(self.presence);
        let (api, caller) = (&self.shared.api, self.caller.clone());
        let outcome = api.on_the_clock(&caller, || poll(self, cx));
        if outcome.is_pending() {
            self.frames.detach();
            if self.presence.must_detach.take() {
                self.output.detach();
            }
            self.report_holding();
        }
        outcome
    }

    fn report_holding(&self) {
        let request = self.frames.held_len() + self.next_frame.as_ref().map_or(0, Bytes::len) + self.serving;
        self.shared.budget.hold(self.presence, Holding { request, unsent: self.output.own_len() });
        self.presence.reserved.set(self.caller.fetches.reserved());
        self.presence.is_excused.update(|is_excused| is_excused || self.caller.fetches.is_waiting());
    }

    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step, End>> {
        loop {
            if let Err(fatal) = self.produces.collect(cx, &self.caller, &mut self.output) {
                self.after_produces = Some(Err(fatal.into()));
            }
            let is_flushed = !self.produces.holds_back(cx, &self.output) && self.poll_flush(cx)?.is_ready();
            if self.produces.is_empty() && self.presence.has_idled_out() {
                return Poll::Ready(Err(End::Idle));
            }
            if self.after_produces.is_some() {
                self.presence.is_excused.set(!self.produces.is_empty());
                let next = self.after_produces.take_if(|_| is_flushed && self.produces.is_empty());
                return next.map_or(Poll::Pending, Poll::Ready);
            }
            let mut has_started = false;
            while self.after_produces.is_none() && self.has_room(cx) {
                if self.work >= WORK_PER_TURN {
                    return Poll::Ready(Ok(Step::Yield));
                }
                let Poll::Ready(frame) = self.poll_frame(cx) else {
                    self.work = 0;
                    break;
                };
                self.after_produces = frame.and_then(|frame| self.start(frame)).transpose();
                has_started = true;
            }
            if !has_started {
                return Poll::Pending;
            }
        }
    }

    /// With no produce in flight it may always read a small request, so that heartbeats do not wait for slow disks.
    fn has_room(&self, cx: &Context<'_>) -> bool {
        if self.produces.is_full() {
            // It may wait for as long as a partition stalls, and others need the loan meanwhile.
            self.shared.budget.repay(self.presence);
            self.presence.is_excused.set(true);
            return false;
        }
        self.output.len() < MAX_UNSENT_BYTES
            && (self.produces.is_empty() || self.shared.budget.has_room(self.presence, cx.waker()))
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, End>> {
        if self.shared.draining.get() {
            return Poll::Ready(Err(End::Stopping));
        }
        if let Some(frame) = self.next_frame.take() {
            return Poll::Ready(Ok(frame));
        }
        loop {
            if let Some(frame) = self.frames.take().map_err(End::Frame)? {
                self.shared.budget.repay(self.presence);
                return Poll::Ready(Ok(frame));
            }
            if self.frames.claimed_len() > SMALL_BYTES {
                ready!(self.poll_leave_to_receive(cx));
            }
            let pieces = self.frames.held_len() / FRAME_PIECE_BYTES;
            if ready!(self.frames.poll_receive(cx, &mut self.socket, &mut self.shared.arena.borrow_mut()))? == 0 {
                return Poll::Ready(Err(End::Closed));
            }
            self.produces.note_read();
            if self.frames.held_len() / FRAME_PIECE_BYTES > pieces {
                self.breather = Some(Box::pin(self.shared.env().yield_now()));
            }
        }
    }

    fn poll_leave_to_receive(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(breather) = &mut self.breather {
            ready!(breather.as_mut().poll(cx));
            self.breather = None;
        }
        if !self.shared.budget.has_room(self.presence, cx.waker()) {
            return Poll::Pending;
        }
        self.report_holding();
        let standing = if self.frames.is_claim_usual() { Standing::Usual } else { Standing::Unproven };
        self.shared.budget.poll_grow(self.presence, Claim { standing, bytes: self.frames.claimed_len() })
    }

    /// Starts a produce, and gives the step, if any, that must wait for the produces before it.
    fn start(&mut self, frame: Bytes) -> Result<Option<Step>, End> {
        self.presence.note_request();
        self.work += WORK_PER_REQUEST;
        if self.authentication.is_renewal(&frame, self.shared.env())? {
            return Ok(Some(Step::Reauthenticate(frame)));
        }
        if let Some(hello) = Hello::parse(&frame).transpose()? {
            let is_for_brokers = *self.caller.listener == self.shared.api.shard.config.cluster.peer_listener;
            return if is_for_brokers { Ok(Some(Step::BecomeLink(hello))) } else { Err(End::WrongListener) };
        }
        if let Some(question) = Question::parse(&frame) {
            return question.map(|question| Some(Step::Operator(question))).or(Err(End::BadQuestion));
        }
        let call = self.shared.api.admit(&self.caller, frame)?;
        // Every client begins with these, so a crowd that comes and goes gives way to those at work.
        if !matches!(call.api, ApiKey::ApiVersions | ApiKey::Metadata) {
            self.shared.env().change_priority(Priority::Data);
        }
        if call.api == ApiKey::Produce { self.start_produce(call) } else { Ok(Some(Step::Alone(self.set_aside(call)))) }
    }

    fn start_produce(&mut self, call: Call) -> Result<Option<Step>, End> {
        match self.shared.api.start_produce(&call, &self.caller, self.produces.turn())? {
            Start::Begun(produce) => {
                let better = self.affinity.note(produce.owner, self.shared.api.shard.id);
                self.track(produce);
                let moves = better.filter(|&shard| self.shared.may_move_to(shard)).map(Step::Move);
                Ok(self.caller.take_rest().map(Step::Rest).or(moves))
            }
            Start::OutOfTurn => Ok(Some(Step::InTurn(self.set_aside(call)))),
            Start::TooSlow => Ok(Some(Step::Alone(self.set_aside(call)))),
        }
    }

    fn set_aside(&mut self, mut call: Call) -> Call {
        call.detach();
        self.frames.detach();
        self.serving = call.body_len();
        call
    }

    fn track(&mut self, produce: Produce) {
        self.work += produce.work;
        self.produces.push(produce);
    }

    async fn serve_alone(&mut self, call: Call) -> Result<(), End> {
        self.make_room_for(&call).await?;
        let served = self.answer(call).await;
        // A request that it has read ahead may have put it in the queue.
        self.shared.budget.step_out(self.presence);
        self.serving = 0;
        self.report_holding();
        served
    }

    /// A small request is not counted, so that an honest long poll is never among the connections that are closed.
    async fn make_room_for(&mut self, call: &Call) -> Result<(), End> {
        self.serving = 0;
        if call.weight() > SMALL_BYTES {
            if call.weight() > self.shared.api.shard.config.shard_memory() / 2 {
                return Err(End::TooHeavy(call.api));
            }
            self.serving = call.body_len();
            let claim = Claim { standing: Standing::Whole, bytes: call.weight() };
            let grow =
                |this: &mut Self, _: &mut Context<'_>| this.shared.budget.poll_grow(this.presence, claim).map(Ok);
            poll_fn(|cx| self.poll_holding(cx, grow)).await?;
            self.serving = call.weight();
        }
        self.report_holding();
        self.shared.budget.repay(self.presence);
        self.presence.is_excused.set(!call.may_wait());
        Ok(())
    }

    async fn answer(&mut self, call: Call) -> Result<(), End> {
        if call.api == ApiKey::Produce {
            // A few bytes may be rewritten as megabytes, so room is looked for only once those before it are counted.
            let shared = self.shared;
            let _turn = shared.inflating.acquire().await;
            let has_room = |cx: &Context<'_>| shared.budget.has_room(self.presence, cx.waker());
            poll_fn(|cx| if has_room(cx) { Poll::Ready(()) } else { Poll::Pending }).await;
            let produce = self.shared.api.start_produce_slowly(&call, &self.caller, self.produces.turn()).await?;
            self.track(produce);
            self.after_produces = self.caller.take_rest().map(|until| Ok(Step::Rest(until)));
            return Ok(());
        }
        let (api, caller, may_wait) = (&self.shared.api, self.caller.clone(), call.may_wait());
        let work_per_byte = if call.api == ApiKey::Fetch { 1 } else { WORK_PER_CODED_BYTE };
        self.work += call.body_len() * WORK_PER_CODED_BYTE;
        let mut serving = pin!(api.serve(call, &caller));
        let serve = poll_fn(|cx| api.on_the_clock(&caller, || serving.as_mut().poll(cx)).map_err(End::from));
        // A long poll or a join must not outlive its client, or hold up a stop.
        let output = if may_wait {
            future::or(serve, poll_fn(|cx| self.poll_holding(cx, Self::poll_end))).await
        } else {
            serve.await
        };
        self.output = output?;
        self.work += self.output.len() * work_per_byte;
        self.after_produces = caller.take_rest().map(|until| Ok(Step::Rest(until)));
        self.presence.note_activity();
        Ok(())
    }

    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<Result<Output, End>> {
        let frame = ready!(self.poll_frame(cx))?;
        // A small frame would keep the shared receive buffer.
        self.next_frame = Some(if frame.is_unique() { frame } else { Bytes::copy_from_slice(&frame) });
        // Behind an unread request the client's going cannot be seen, so only idleness can end this.
        if self.presence.has_idled_out() { Poll::Ready(Err(End::Idle)) } else { Poll::Pending }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            ready!(self.socket.poll_send(cx, &mut self.output))?;
            self.presence.note_activity();
        }
        self.caller.fetches.note_sent();
        Poll::Ready(Ok(()))
    }
}

impl Candidate for Connection<'_> {
    type Error = End;

    fn parts(&mut self) -> (&mut Authentication, &mut Socket, &mut Frames) {
        (&mut self.authentication, &mut self.socket, &mut self.frames)
    }

    async fn next_frame(&mut self) -> Result<Bytes, End> {
        poll_fn(|cx| self.poll_holding(cx, Self::poll_frame)).await
    }

    async fn api_versions(&mut self, call: Call) -> Result<Output, End> {
        Ok(self.shared.api.api_versions(call)?)
    }

    fn users(&self) -> Users {
        Users { image: self.shared.api.shard.view().image.clone(), takes_unstored_seeds: false }
    }
}
