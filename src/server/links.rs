//! Connections from other nodes, up to the hello that makes them links.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::{Bytes, BytesMut};
use tracing::{info, warn};

use super::connections::Client;
use super::workers::{Order, Workers};
use crate::api::{self, Call};
use crate::env::{Env, timeout};
use crate::node::Node;
use crate::protocol::output::Output;
use crate::protocol::peer::Hello;
use crate::runtime::{Frames, PeerLink, ReadError, Runtime, Socket};

/// Room for a hello, and for the few requests that a controller listener answers.
pub const MAX_GREETING_BYTES: usize = 16 << 10;
const HELLO_TIME: Duration = Duration::from_secs(1);
const CONTROLLER_IDLE_TIME: Duration = Duration::from_secs(60);

/// Sends another broker's connection to the shard that it names.
pub fn pass_follower(workers: &Workers, mut client: Client, hello: Hello) {
    let Some(shard) = hello.purpose.shard() else {
        let (node, listener) = (hello.node.0, &client.listener);
        return info!("node {node} takes listener {listener} for a controller's: check its controller.quorum.voters");
    };
    client.frames.detach();
    client.address_seat = None;
    match workers.seats.follower.take() {
        Some(seat) => {
            workers.tell(shard.index() % workers.count(), Order::ServeFollower(Box::new(client), hello, seat))
        }
        None => warn!("refusing a follower of node {}: too many are connected", hello.node.0),
    }
}

pub async fn serve_if_follower(env: &Runtime, workers: &Workers, client: Client) {
    let mut visitor = Visitor { socket: Socket::adopt(client.stream), frames: client.frames };
    if let Some(Ok(Some(frame))) = timeout(env, HELLO_TIME, visitor.receive()).await
        && let Some(Ok(hello)) = Hello::parse(&frame)
        && let Ok(stream) = visitor.socket.duplicate()
    {
        pass_follower(workers, Client { stream, frames: visitor.frames, ..client }, hello);
    }
}

pub async fn serve_controller(env: &Runtime, node: Rc<Node<Runtime>>, client: Client) {
    let (mut visitor, peer) = (Visitor { socket: Socket::adopt(client.stream), frames: client.frames }, client.peer);
    match visitor.answer_until_hello(env, &node).await {
        Ok(Some(hello)) => node.serve(PeerLink::new(visitor.socket, visitor.frames), hello).await,
        Ok(None) => {}
        Err(error) => note_end(peer, &error),
    }
}

fn note_end(peer: SocketAddr, error: &anyhow::Error) {
    // A node that dies, or gives up on a link, resets it.
    if !error.is::<io::Error>() {
        info!("closing the connection from {peer} to a controller listener: {error}");
    }
}

struct Visitor {
    socket: Socket,
    frames: Frames,
}

impl Visitor {
    async fn answer_until_hello(&mut self, env: &Runtime, node: &Node<Runtime>) -> Result<Option<Hello>> {
        let Some(controller) = node.controller() else { bail!("this node is no controller") };
        loop {
            let Some(frame) = timeout(env, CONTROLLER_IDLE_TIME, self.receive()).await.transpose()?.flatten() else {
                return Ok(None);
            };
            if let Some(hello) = Hello::parse(&frame) {
                return Ok(Some(hello?));
            }
            let response = api::serve_as_controller(controller, Call::parse(frame)?).await?;
            timeout(env, CONTROLLER_IDLE_TIME, self.send(response))
                .await
                .ok_or(io::Error::from(io::ErrorKind::TimedOut))??;
            env.yield_now().await;
        }
    }

    async fn receive(&mut self) -> Result<Option<Bytes>> {
        let mut arena = BytesMut::new();
        let frame = poll_fn(|cx| self.frames.poll_next(cx, &mut self.socket, &mut arena)).await;
        self.frames.detach();
        frame.map_err(|error| match error {
            ReadError::Io(error) => error.into(),
            other => other.into(),
        })
    }

    async fn send(&mut self, mut output: Output) -> io::Result<()> {
        while !output.is_empty() {
            poll_fn(|cx| self.socket.poll_send(cx, &mut output)).await?;
        }
        Ok(())
    }
}
