//! Connections from other nodes, up to the hello that makes them links.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::{Bytes, BytesMut};
use tracing::info;

use super::authentication::{self, Authenticating, Users};
use super::{Accepted, Channel, Dispatcher, LOG};
use crate::api::{self, Call};
use crate::env::{Env, Stream, timeout};
use crate::net::{ReadError, Socket};
use crate::node::Node;
use crate::protocol::output::Output;
use crate::protocol::peer::Hello;

/// Room for a hello, and for the few requests that a controller listener answers.
pub const MAX_GREETING_BYTES: usize = 16 << 10;
const HELLO_TIME: Duration = Duration::from_secs(1);
const CONTROLLER_IDLE_TIME: Duration = Duration::from_secs(60);

/// Sends another broker's connection to the shard that it names.
pub(super) fn pass_follower<S: Stream>(dispatcher: &dyn Dispatcher<S>, mut follower: Accepted<S>, hello: Hello) {
    let Some(shard) = hello.purpose.shard() else {
        let (node, listener) = (hello.node.0, &follower.listener);
        return info!(target: LOG, "node {node} takes listener {listener} for a controller's: check its controller.quorum.voters");
    };
    follower.frames.detach();
    follower.address_permit = None;
    dispatcher.serve_follower(shard, follower, hello);
}

/// For a connection past `max.connections`, which is closed unless its first frame is a hello.
pub async fn serve_if_follower<E: Env>(
    env: &E,
    node: &Node<E>,
    dispatcher: &dyn Dispatcher<E::Stream>,
    accepted: Accepted<E::Stream>,
) {
    let mut connection = BeforeHello { node, channel: accepted.adopt() };
    let first_frame = async {
        authentication::admit(env, &mut connection).await?;
        connection.next_frame().await
    };
    if let Some(Ok(frame)) = timeout(env, HELLO_TIME, first_frame).await
        && let Some(Ok(hello)) = Hello::parse(&frame)
        && let Ok(socket) = connection.channel.socket.release()
    {
        pass_follower(dispatcher, connection.channel.map_socket(|_| socket), hello);
    }
}

/// Answers what a controller listener is asked, until a hello comes or the connection ends.
pub async fn greet_as_controller<E: Env>(
    env: &E,
    node: &Node<E>,
    accepted: Accepted<E::Stream>,
) -> Option<(Channel<Socket<E::Stream>>, Hello)> {
    let mut connection = BeforeHello { node, channel: accepted.adopt() };
    match connection.answer_until_hello(env).await {
        Ok(hello) => return Some((connection.channel, hello)),
        // A node that dies, or gives up on a link, resets it.
        Err(error) if error.is::<io::Error>() => {}
        Err(error) => {
            info!(target: LOG, "closing the connection from {} to a controller listener: {error}", connection.channel.peer)
        }
    }
    None
}

struct BeforeHello<'a, E: Env> {
    node: &'a Node<E>,
    channel: Channel<Socket<E::Stream>>,
}

impl<E: Env> BeforeHello<'_, E> {
    async fn answer_until_hello(&mut self, env: &E) -> Result<Hello> {
        let idle = || io::Error::from(ErrorKind::TimedOut);
        authentication::admit(env, self).await?;
        loop {
            let frame = timeout(env, CONTROLLER_IDLE_TIME, self.next_frame()).await.ok_or_else(idle)??;
            if self.channel.authentication.is_renewal(&frame, env)? {
                authentication::renew(env, self, frame).await?;
            } else if let Some(hello) = Hello::parse(&frame) {
                return Ok(hello?);
            } else {
                let response = self.answer(Call::parse(frame)?).await?;
                timeout(env, CONTROLLER_IDLE_TIME, self.channel.socket.send(response)).await.ok_or_else(idle)??;
            }
            env.yield_now().await;
        }
    }

    async fn answer(&self, call: Call) -> Result<Output> {
        let Some(controller) = self.node.controller() else { bail!("this node is no controller") };
        Ok(api::serve_as_controller(controller, call, &self.channel.user(), self.channel.peer.ip()).await?)
    }
}

impl<E: Env> Authenticating<E> for BeforeHello<'_, E> {
    type Error = anyhow::Error;

    fn channel(&mut self) -> &mut Channel<Socket<E::Stream>> {
        &mut self.channel
    }

    async fn next_frame(&mut self) -> Result<Bytes> {
        let (Channel { frames, socket, .. }, mut arena) = (&mut self.channel, BytesMut::new());
        let frame = poll_fn(|cx| frames.poll_next(cx, socket, &mut arena)).await;
        frames.detach();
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
