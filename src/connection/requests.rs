//! One client's requests. Consecutive produces overlap, so that many share a disk write. Any other request waits
//! for those before it and runs alone. Responses leave in the order of their requests.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future;
use kafka_protocol::messages::ApiKey;
use tracing::{debug, info};

use super::authentication::{self, Authenticating};
use super::end::End;
use super::pipeline::Pipeline;
use super::status::Status;
use super::transport::Transport;
use super::{Accepted, Connections, LOG, nodes};
use crate::api::{Api, Call, Caller, Produce, Start};
use crate::env::{Env, Priority, timeout};
use crate::net::ReleasedSocket;
use crate::protocol::operator::Question;
use crate::protocol::peer::Hello;
use crate::types::ShardId;
use crate::types::planted::{Fault, is_planted};

/// A client that leaves this much unread is not read from either.
const MAX_UNSENT_BYTES: usize = 256 << 10;
/// A socket that is always ready never yields by itself. A connection does after about this many bytes of work.
const WORK_PER_TURN: usize = 512 << 10;
const WORK_PER_REQUEST: usize = 2 << 10;
/// Coding an item of a request or response takes far longer than copying its bytes, as records are.
const WORK_PER_CODED_BYTE: usize = 32;
const LINGER_TIME: Duration = Duration::from_millis(250);

/// Whatever a connection does apart from produces. All but `Yield` wait until those before them are answered.
enum Step {
    Yield,
    Alone(Call),
    /// A produce that would have been refused behind others, to be judged again once it is first.
    InTurn(Call),
    Operator(Question),
    /// It is over a quota until then.
    Throttle(Duration),
    Reauthenticate(Bytes),
    Move(ShardId),
    /// It is not a client but another node.
    BecomeLink(Hello),
}

struct Connection<'a, E: Env> {
    connections: &'a Connections<E>,
    api: &'a Api<E>,
    status: &'a Status,
    caller: &'a Caller,
    transport: Transport<'a, E>,
    produces: Pipeline<'a, E>,
    /// What follows once the produces are answered. No request is read meanwhile.
    after_produces: Option<Result<Step, End>>,
    /// Since it last waited or yielded.
    work: usize,
}

/// Returns when the connection has ended, or has gone to another shard.
pub async fn serve<E: Env>(connections: &Connections<E>, status: &Rc<Status>, accepted: Accepted<E::Stream>) {
    let (api, caller) =
        (connections.api(), &Caller::new(accepted.listener.clone(), accepted.peer.ip(), accepted.user()));
    let transport = Transport::new(connections, status, caller, accepted.adopt());
    let produces = Pipeline::new(api, connections.budget());
    let mut connection =
        Connection { connections, api, status, caller, transport, produces, after_produces: None, work: 0 };
    status.set_waker(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
    match connection.run().await {
        Ok((socket, destination)) => {
            let accepted = connection.transport.into_channel().map_socket(|_| socket);
            match destination {
                Destination::Shard(shard) => connections.dispatcher().serve_client(shard, accepted),
                Destination::Link(hello) => nodes::pass_follower(connections.dispatcher(), accepted, hello),
            }
        }
        Err(end) => connection.close(end).await,
    }
}

/// Where a connection goes that leaves this task alive.
enum Destination {
    Shard(ShardId),
    Link(Hello),
}

impl<E: Env> Connection<'_, E> {
    async fn run(&mut self) -> Result<(ReleasedSocket<E::Stream>, Destination), End> {
        let env = self.connections.env();
        self.authenticate().await?;
        loop {
            match poll_fn(|cx| self.poll_accounted(cx)).await? {
                Step::Yield => {
                    env.yield_now().await;
                    self.work = 0;
                }
                Step::Alone(call) => {
                    self.transport.begin_serving(&call).await?;
                    let served = self.serve_alone(call).await;
                    self.transport.end_serving();
                    served?;
                }
                Step::InTurn(call) => {
                    self.transport.take_up();
                    self.after_produces = self.start_produce(call)?.map(Ok);
                }
                Step::Operator(question) => {
                    *self.transport.output() = self.api.answer_operator(question, self.caller).await;
                }
                Step::Throttle(until) => {
                    timeout(env, until.saturating_sub(env.now()), self.transport.until_end())
                        .await
                        .unwrap_or(Ok(()))?;
                }
                Step::Reauthenticate(frame) => authentication::renew(env, &mut self.transport, frame).await?,
                // Without a spare descriptor, or with a fetch unread, it stays here, which is only slower.
                Step::Move(shard) => {
                    if let Ok(socket) = self.transport.channel().socket.release() {
                        return Ok((socket, Destination::Shard(shard)));
                    }
                }
                Step::BecomeLink(hello) => {
                    return Ok((self.transport.channel().socket.release()?, Destination::Link(hello)));
                }
            }
        }
    }

    async fn authenticate(&mut self) -> Result<(), End> {
        let connections = self.connections;
        // Stopping wakes every connection, also one that waits in a TLS handshake.
        let stop = poll_fn(|_| if connections.is_draining() { Poll::Ready(Err(End::Stopping)) } else { Poll::Pending });
        future::or(authentication::admit(connections.env(), &mut self.transport), stop).await?;
        self.caller.authenticate(self.transport.channel().user());
        Ok(())
    }

    fn poll_accounted(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step, End>> {
        self.transport.resume()?;
        let step = self.api.charge_time(self.caller, || self.poll_requests(cx));
        if step.is_pending() {
            self.transport.suspend();
        }
        step
    }

    /// Answers produces and starts more, until something else is due.
    fn poll_requests(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step, End>> {
        loop {
            if let Err(fatal) = self.produces.collect(cx, self.caller, self.transport.output()) {
                self.after_produces = Some(Err(fatal.into()));
            }
            let is_held_back = self.produces.holds_back(cx, self.transport.output());
            let is_flushed = !is_held_back && self.transport.poll_flush(cx)?.is_ready();
            if self.produces.is_empty() && self.status.has_idled_out() {
                return Poll::Ready(Err(End::Idle));
            }
            if self.after_produces.is_some() {
                self.status.set_waits_for_broker(!self.produces.is_empty());
                let is_next = self.produces.is_empty() || is_planted(Fault::ProducesOvertaken);
                let next = self.after_produces.take_if(|_| is_flushed && is_next);
                return next.map_or(Poll::Pending, Poll::Ready);
            }
            let mut has_started = false;
            while self.after_produces.is_none() && self.may_read(cx) {
                if self.work >= WORK_PER_TURN {
                    return Poll::Ready(Ok(Step::Yield));
                }
                let Poll::Ready(frame) = self.transport.poll_frame(cx) else {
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
    fn may_read(&mut self, cx: &Context<'_>) -> bool {
        let budget = self.connections.budget();
        if self.produces.is_full() {
            // It may wait for as long as a partition stalls, and others need its reservation meanwhile.
            budget.release(self.status);
            self.status.wait_for_produces();
            return false;
        }
        self.transport.output().len() < MAX_UNSENT_BYTES
            && (self.produces.is_empty() || budget.has_room(self.status, cx.waker()))
    }

    /// Starts a produce, and gives the step, if any, that must wait for the produces before it.
    fn start(&mut self, frame: Bytes) -> Result<Option<Step>, End> {
        let env = self.connections.env();
        self.status.note_request();
        self.work += WORK_PER_REQUEST;
        if self.transport.channel().authentication.is_renewal(&frame, env)? {
            return Ok(Some(Step::Reauthenticate(frame)));
        }
        if let Some(hello) = Hello::parse(&frame).transpose()? {
            let is_for_brokers = *self.caller.listener == self.api.shard().config.cluster.peer_listener;
            return if is_for_brokers { Ok(Some(Step::BecomeLink(hello))) } else { Err(End::WrongListener) };
        }
        if let Some(question) = Question::parse(&frame) {
            return question.map(|question| Some(Step::Operator(question))).or(Err(End::BadQuestion));
        }
        let call = self.api.admit(self.caller, frame)?;
        // Every client begins with these, so clients that only come and go give way to those at work.
        if !matches!(call.api, ApiKey::ApiVersions | ApiKey::Metadata) {
            env.change_priority(Priority::Data);
        }
        match call.api {
            ApiKey::Produce => self.start_produce(call),
            _ => Ok(Some(Step::Alone(self.transport.set_aside(call)))),
        }
    }

    fn start_produce(&mut self, call: Call) -> Result<Option<Step>, End> {
        match self.api.start_produce(&call, self.caller, self.produces.position())? {
            Start::Begun(produce) => {
                let better = self.transport.channel().affinity.note(produce.owner(), self.api.shard().id);
                self.track(produce);
                let moves = better.filter(|&shard| self.connections.may_move_to(shard)).map(Step::Move);
                Ok(self.throttle().or(moves))
            }
            Start::OutOfTurn => Ok(Some(Step::InTurn(self.transport.set_aside(call)))),
            Start::TooSlow => Ok(Some(Step::Alone(self.transport.set_aside(call)))),
        }
    }

    fn track(&mut self, produce: Produce) {
        self.work += produce.work();
        self.produces.push(produce, self.transport.reads());
    }

    fn throttle(&self) -> Option<Step> {
        self.caller.take_muted_until().map(Step::Throttle)
    }

    async fn serve_alone(&mut self, call: Call) -> Result<(), End> {
        if call.api == ApiKey::Produce {
            let _permit = self.connections.room_to_decompress(self.status).await;
            let produce = self.api.start_produce_slowly(&call, self.caller, self.produces.position()).await?;
            self.track(produce);
        } else {
            self.answer(call).await?;
        }
        self.after_produces = self.throttle().map(Ok);
        Ok(())
    }

    async fn answer(&mut self, call: Call) -> Result<(), End> {
        let (api, caller, may_wait) = (self.api, self.caller, call.may_wait());
        let work_per_byte = if call.api == ApiKey::Fetch { 1 } else { WORK_PER_CODED_BYTE };
        self.work += call.body_len() * WORK_PER_CODED_BYTE;
        let mut serving = pin!(api.serve(call, caller));
        let serve = poll_fn(|cx| api.charge_time(caller, || serving.as_mut().poll(cx)).map_err(End::from));
        // A long poll or a join must not outlive its client, or hold up a stop.
        let output = if may_wait { future::or(serve, self.transport.until_end()).await? } else { serve.await? };
        self.work += output.len() * work_per_byte;
        *self.transport.output() = output;
        self.status.note_activity();
        Ok(())
    }

    async fn close(&mut self, end: End) {
        let (peer, budget) = (self.transport.channel().peer, self.connections.budget());
        if end.is_ordinary() {
            debug!(target: LOG, "the connection from {peer} has ended: {end}");
        } else {
            info!(target: LOG, "closing the connection from {peer}: {end}");
        }
        budget.leave_queue(self.status);
        budget.release(self.status);
        self.produces.abandon(self.caller).await;
        if matches!(end, End::Stopping) {
            timeout(self.connections.env(), LINGER_TIME, self.transport.linger()).await;
        }
    }
}
