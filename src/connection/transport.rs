//! A client's bytes on their way in and out, and the account that the shard's budget gets of their memory.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};

use super::authentication::{Authenticating, Users};
use super::budget::{Budget, Precedence, SMALL_BYTES};
use super::end::End;
use super::status::{Holding, Status};
use super::{Channel, Connections};
use crate::api::{Call, Caller};
use crate::env::Env;
use crate::net::Socket;
use crate::protocol::output::Output;

/// Other tasks get a turn after each piece of this size in a frame.
const FRAME_PIECE_BYTES: usize = 2 << 20;

pub struct Transport<'a, E: Env> {
    connections: &'a Connections<E>,
    status: &'a Rc<Status>,
    caller: &'a Caller,
    channel: Channel<Socket<E::Stream>>,
    output: Output,
    reads: u64,
    /// Read ahead while a request waited.
    next_frame: Option<Bytes>,
    /// The memory of the request that is served alone, or waits to be.
    serving: usize,
    yielding: Option<Pin<Box<dyn Future<Output = ()> + 'a>>>,
}

impl<'a, E: Env> Transport<'a, E> {
    pub fn new(
        connections: &'a Connections<E>,
        status: &'a Rc<Status>,
        caller: &'a Caller,
        channel: Channel<Socket<E::Stream>>,
    ) -> Self {
        let (output, reads, next_frame, serving, yielding) = Default::default();
        Self { connections, status, caller, channel, output, reads, next_frame, serving, yielding }
    }

    pub fn into_channel(self) -> Channel<Socket<E::Stream>> {
        self.channel
    }

    fn budget(&self) -> &'a Budget {
        self.connections.budget()
    }

    /// Begins each poll of the connection.
    pub fn resume(&self) -> Result<(), End> {
        if self.status.is_evicted() {
            return Err(End::Stalled);
        }
        self.budget().leave_queue(self.status);
        Ok(())
    }

    /// Ends a poll after which the connection waits. The wait may be long, so it lets go of buffers that it shares.
    pub fn suspend(&mut self) {
        self.channel.frames.detach();
        if self.status.take_must_detach() {
            self.output.detach();
        }
        self.report_holding();
    }

    /// Polls until `poll` is ready, with each poll accounted for.
    async fn drive<T>(&mut self, poll: impl Fn(&mut Self, &mut Context<'_>) -> Poll<Result<T, End>>) -> Result<T, End> {
        poll_fn(|cx| {
            self.resume()?;
            let outcome = self.connections.api().charge_time(self.caller, || poll(self, cx));
            if outcome.is_pending() {
                self.suspend();
            }
            outcome
        })
        .await
    }

    fn report_holding(&self) {
        let request = self.channel.frames.held_len() + self.next_frame.as_ref().map_or(0, Bytes::len) + self.serving;
        self.budget().hold(self.status, Holding { request, unsent: self.output.own_len() });
        self.status.set_fetch_memory(self.caller.fetches.reserved());
        if self.caller.fetches.is_waiting() {
            self.status.set_waits_for_broker(true);
        }
    }

    /// The next request, without its size prefix.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, End>> {
        if self.connections.is_draining() {
            return Poll::Ready(Err(End::Stopping));
        }
        if let Some(frame) = self.next_frame.take() {
            return Poll::Ready(Ok(frame));
        }
        loop {
            if let Some(frame) = self.channel.frames.take().map_err(End::Frame)? {
                self.budget().release(self.status);
                return Poll::Ready(Ok(frame));
            }
            if self.channel.frames.announced_len() > SMALL_BYTES {
                ready!(self.poll_room_for_large_frame(cx));
            }
            let Channel { frames, socket, .. } = &mut self.channel;
            let pieces = frames.held_len() / FRAME_PIECE_BYTES;
            if ready!(frames.poll_receive(cx, socket, &mut self.connections.arena()))? == 0 {
                return Poll::Ready(Err(End::Closed));
            }
            self.reads += 1;
            if frames.held_len() / FRAME_PIECE_BYTES > pieces {
                self.yielding = Some(Box::pin(self.connections.env().yield_now()));
            }
        }
    }

    fn poll_room_for_large_frame(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(yielding) = &mut self.yielding {
            ready!(yielding.as_mut().poll(cx));
            self.yielding = None;
        }
        if !self.budget().has_room(self.status, cx.waker()) {
            return Poll::Pending;
        }
        self.report_holding();
        let frames = &self.channel.frames;
        let precedence = if frames.is_size_usual() { Precedence::Usual } else { Precedence::Unproven };
        self.budget().poll_reserve(self.status, frames.announced_len(), precedence)
    }

    /// How many times it has read from the socket.
    pub fn reads(&self) -> u64 {
        self.reads
    }

    /// Keeps a request that must wait for those before it.
    pub fn set_aside(&mut self, mut call: Call) -> Call {
        call.detach();
        self.channel.frames.detach();
        self.serving = call.body_len();
        call
    }

    /// For a produce that was set aside, and is now counted with those in flight.
    pub fn take_up(&mut self) {
        self.serving = 0;
    }

    /// Waits for the memory that serving the request takes. A small one is not counted, so that an honest long poll
    /// is never among the connections that are closed.
    pub async fn begin_serving(&mut self, call: &Call) -> Result<(), End> {
        let weight = call.weight();
        self.serving = 0;
        if weight > SMALL_BYTES {
            if weight > self.connections.api().shard().config.shard_memory() / 2 {
                return Err(End::TooHeavy(call.api));
            }
            self.serving = call.body_len();
            self.drive(|it, _| it.budget().poll_reserve(it.status, weight, Precedence::Received).map(Ok)).await?;
            self.serving = weight;
        }
        self.report_holding();
        self.budget().release(self.status);
        self.status.set_waits_for_broker(!call.may_wait());
        Ok(())
    }

    pub fn end_serving(&mut self) {
        // A request that it has read ahead may have put it in the queue.
        self.budget().leave_queue(self.status);
        self.serving = 0;
        self.report_holding();
    }

    /// Returns only when the connection must end. Meanwhile it reads one request ahead, to see the client go.
    pub async fn until_end<T>(&mut self) -> Result<T, End> {
        self.drive(|it, cx| {
            let frame = ready!(it.poll_frame(cx))?;
            // A small frame would keep the shared receive buffer.
            it.next_frame = Some(if frame.is_unique() { frame } else { Bytes::copy_from_slice(&frame) });
            // Behind an unread request the client's going cannot be seen, so only idleness can end this.
            if it.status.has_idled_out() { Poll::Ready(Err(End::Idle)) } else { Poll::Pending }
        })
        .await
    }

    /// The responses that have yet to be sent.
    pub fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    pub fn poll_flush(&mut self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            ready!(self.channel.socket.poll_send(cx, &mut self.output))?;
            self.status.note_activity();
        }
        self.caller.fetches.note_sent();
        Poll::Ready(Ok(()))
    }

    /// Closing with requests unread would reset the connection, and with it answers that are still on their way.
    pub async fn linger(&mut self) -> io::Result<()> {
        let socket = &mut self.channel.socket;
        socket.finish_sending()?;
        let mut discarded = BytesMut::with_capacity(16 << 10);
        while poll_fn(|cx| socket.poll_receive(cx, &mut discarded, usize::MAX)).await? > 0 {
            discarded.clear();
            self.connections.env().yield_now().await;
        }
        Ok(())
    }
}

impl<E: Env> Authenticating<E> for Transport<'_, E> {
    type Error = End;

    fn channel(&mut self) -> &mut Channel<Socket<E::Stream>> {
        &mut self.channel
    }

    async fn next_frame(&mut self) -> Result<Bytes, End> {
        self.drive(Self::poll_frame).await
    }

    async fn api_versions(&mut self, call: Call) -> Result<Output, End> {
        Ok(self.connections.api().api_versions(call)?)
    }

    fn users(&self) -> Users {
        Users { image: self.connections.api().shard().view().image.clone(), takes_unstored_seeds: false }
    }
}
