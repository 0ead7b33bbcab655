//! Connections from other nodes, up to the hello that makes them links.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::{Bytes, BytesMut};
use tracing::{info, warn};

use super::authentication::{self, Authentication, Candidate, Users};
use super::connections::Client;
use super::node_links::NodeLinks;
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

pub async fn serve_if_follower(env: &Runtime, node: &Node<Runtime>, workers: &Workers, client: Client) {
    let Client { stream, peer, frames, authentication, .. } = client;
    let mut visitor = Visitor { node, peer, socket: Socket::adopt(stream), frames, authentication };
    let first_frame = async {
        authentication::admit(env, &mut visitor).await?;
        visitor.next_frame().await
    };
    if let Some(Ok(frame)) = timeout(env, HELLO_TIME, first_frame).await
        && let Some(Ok(hello)) = Hello::parse(&frame)
        && let Ok(stream) = visitor.socket.release()
    {
        let Visitor { frames, authentication, .. } = visitor;
        pass_follower(workers, Client { stream, frames, authentication, ..client }, hello);
    }
}

pub async fn serve_controller(env: &Runtime, node: Rc<Node<Runtime>>, links: &NodeLinks, client: Client) {
    let Client { stream, peer, frames, authentication, .. } = client;
    let mut visitor = Visitor { node: &node, peer, socket: Socket::adopt(stream), frames, authentication };
    match visitor.answer_until_hello(env).await {
        Ok(hello) => {
            let link = PeerLink::new(visitor.socket, visitor.frames);
            if links.admit(&link, visitor.authentication.user(), peer.ip(), &node.image()) {
                node.clone().serve(link, hello).await;
            }
        }
        Err(error) => note_end(peer, &error),
    }
}

fn note_end(peer: SocketAddr, error: &anyhow::Error) {
    // A node that dies, or gives up on a link, resets it.
    if !error.is::<io::Error>() {
        info!("closing the connection from {peer} to a controller listener: {error}");
    }
}

struct Visitor<'a> {
    node: &'a Node<Runtime>,
    peer: SocketAddr,
    socket: Socket,
    frames: Frames,
    authentication: Authentication,
}

impl Visitor<'_> {
    async fn answer_until_hello(&mut self, env: &Runtime) -> Result<Hello> {
        let idle = || io::Error::from(ErrorKind::TimedOut);
        authentication::admit(env, self).await?;
        loop {
            let frame = timeout(env, CONTROLLER_IDLE_TIME, self.next_frame()).await.ok_or_else(idle)??;
            if self.authentication.is_renewal(&frame, env)? {
                authentication::renew(env, self, frame).await?;
            } else if let Some(hello) = Hello::parse(&frame) {
                return Ok(hello?);
            } else {
                let response = self.answer(Call::parse(frame)?).await?;
                timeout(env, CONTROLLER_IDLE_TIME, self.socket.send(response)).await.ok_or_else(idle)??;
            }
            env.yield_now().await;
        }
    }

    async fn answer(&self, call: Call) -> Result<Output> {
        let Some(controller) = self.node.controller() else { bail!("this node is no controller") };
        Ok(api::serve_as_controller(controller, call, &self.authentication.user(), self.peer.ip()).await?)
    }
}

impl Candidate for Visitor<'_> {
    type Error = anyhow::Error;

    fn parts(&mut self) -> (&mut Authentication, &mut Socket, &mut Frames) {
        (&mut self.authentication, &mut self.socket, &mut self.frames)
    }

    async fn next_frame(&mut self) -> Result<Bytes> {
        let mut arena = BytesMut::new();
        let frame = poll_fn(|cx| self.frames.poll_next(cx, &mut self.socket, &mut arena)).await;
        self.frames.detach();
        match frame {
            Ok(frame) => Ok(frame.ok_or(io::Error::from(ErrorKind::UnexpectedEof))?),
            Err(ReadError::Io(error)) => Err(error.into()),
            Err(other) => Err(other.into()),
        }
    }

    async fn api_versions(&mut self, call: Call) -> Result<Output> {
        self.answer(call).await
    }

    fn users(&self) -> Users {
        Users { image: self.node.image(), takes_unstored_seeds: self.node.controller().is_some() }
    }
}
