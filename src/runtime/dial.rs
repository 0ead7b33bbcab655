//! Dials another node, and passes its listener's TLS and SASL.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tracing::warn;

use super::{Runtime, Tcp};
use crate::env::{Clock, Env, Link, Network, Role};
use crate::net::{Frames, PeerLink, Socket};
use crate::security::Dialer;
use crate::security::sasl::{ClientSession, Login};

const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

impl Network for Runtime {
    type Stream = Tcp;
    type Link = PeerLink<Tcp>;

    async fn connect(&self, host: &str, port: u16) -> io::Result<PeerLink<Tcp>> {
        let (socket, attempt) = self.open_socket(host, port).await?;
        Ok(PeerLink::new(socket, Frames::new(0)).on_first_frame(|| attempt.succeed()))
    }

    async fn connect_to(&self, role: Role, host: &str, port: u16) -> io::Result<PeerLink<Tcp>> {
        let dialer = match role {
            Role::Broker => &self.0.security.to_brokers,
            Role::Controller => &self.0.security.to_controllers,
        };
        let (socket, attempt) = self.open_socket(host, port).await?;
        let link = self.pass_guard(socket, dialer, host).await;
        // Callers take a failure for a node that is down, and try again in silence. Wrong credentials never heal so.
        if let Err(error) = &link
            && self.0.complained.get().is_none_or(|last| self.now() > last + COMPLAINT_INTERVAL)
        {
            self.0.complained.set(Some(self.now()));
            warn!("cannot authenticate with the node at {host}:{port}: {error}");
        }
        match role {
            Role::Broker => link.map(|link| link.on_first_frame(|| attempt.succeed())),
            // One name may stand for several controllers, and one that answers may be of no help. So they take turns.
            Role::Controller => link,
        }
    }
}

impl Runtime {
    async fn pass_guard(&self, mut socket: Socket<Tcp>, dialer: &Dialer, host: &str) -> io::Result<PeerLink<Tcp>> {
        if let Some(connector) = dialer.tls.clone() {
            let host = host.to_owned();
            socket.secure(self, self.offload(move || connector.connect(&host)).await?).await?;
        }
        let link = PeerLink::new(socket, Frames::new(0));
        if let Some(login) = dialer.sasl.clone() {
            self.log_in(&link, login).await?;
        }
        Ok(link)
    }

    async fn log_in(&self, link: &PeerLink<Tcp>, login: Arc<Login>) -> io::Result<()> {
        let (mut session, first) = ClientSession::begin(login);
        let mut next = Ok(Some(first));
        while let Some(frame) = next.map_err(|error| io::Error::other(format!("{error:#}")))? {
            link.send(vec![frame.into()]).await?;
            let answer = link.receive().await?;
            (next, session) = self.offload(move || (session.answer(&answer), session)).await;
        }
        Ok(())
    }
}
