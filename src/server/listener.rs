//! Binds the listeners.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use socket2::{Domain, Socket, Type};
use tracing::info;

use crate::config::{BrokerConfig, Listener};
use crate::metadata::Endpoint;
use crate::security::{Authenticator, Security};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Clients,
    /// inter.broker.listener.name.
    ClientsAndBrokers,
    Controller,
}

pub struct Bound {
    pub purpose: Purpose,
    pub authenticator: Arc<Authenticator>,
    pub socket: TcpListener,
}

/// Also gives the addresses to tell clients.
pub fn bind_all(config: &BrokerConfig, security: &Security) -> Result<(Vec<Bound>, Vec<Endpoint>)> {
    let (mut all, mut endpoints) = (Vec::new(), Vec::new());
    let mut bind = |listener: &Listener, purpose| -> Result<SocketAddr> {
        let socket = listen(&listener.host, listener.port, config).map_err(|error| explain(listener, &error))?;
        let address = socket.local_addr()?;
        all.push(Bound { purpose, authenticator: security.authenticator(&listener.name), socket });
        Ok(address)
    };
    for (listener, advertised) in config.listeners.iter().zip(&config.advertised) {
        let is_between_brokers = listener.name == config.cluster.peer_listener;
        let bound = bind(listener, if is_between_brokers { Purpose::ClientsAndBrokers } else { Purpose::Clients })?;
        let host = if advertised.host.is_empty() { host_name()? } else { advertised.host.clone() };
        let port = if advertised.port == 0 { bound.port() } else { advertised.port };
        info!("listener {} is on {bound}, advertised as {host}:{port}", listener.name);
        endpoints.push(Endpoint { listener: listener.name.clone(), host, port });
    }
    for listener in &config.cluster.controller_listeners {
        let bound = bind(listener, Purpose::Controller)?;
        info!("the controller's listener {} is on {bound}", listener.name);
    }
    Ok((all, endpoints))
}

pub fn listen(host: &str, port: u16, config: &BrokerConfig) -> io::Result<TcpListener> {
    if host.is_empty() {
        return match listen_on((Ipv6Addr::UNSPECIFIED, port).into(), config) {
            Err(error) if error.kind() != ErrorKind::AddrInUse => {
                listen_on((Ipv4Addr::UNSPECIFIED, port).into(), config)
            }
            result => result,
        };
    }
    // As in Java, a name that has both kinds of address stands for its IPv4 one.
    let address = (host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    listen_on(address.ok_or(ErrorKind::AddrNotAvailable)?, config)
}

/// Accepted sockets inherit these options.
fn listen_on(address: SocketAddr, config: &BrokerConfig) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_keepalive(true)?;
    socket.set_nonblocking(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    config.socket_send_buffer_bytes.map_or(Ok(()), |size| socket.set_send_buffer_size(size))?;
    config.socket_receive_buffer_bytes.map_or(Ok(()), |size| socket.set_recv_buffer_size(size))?;
    socket.bind(&address.into())?;
    socket.listen(config.socket_listen_backlog)?;
    Ok(socket.into())
}

fn explain(listener: &Listener, error: &io::Error) -> anyhow::Error {
    let advice = match error.kind() {
        ErrorKind::AddrInUse => "stop the process that has this port, or choose another in `listeners`",
        ErrorKind::PermissionDenied => "choose a port above 1023 in `listeners`",
        _ => "`listeners` must name an address of this machine",
    };
    anyhow!("cannot listen on {listener}: {error}; {advice}")
}

fn host_name() -> Result<String> {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname");
    Ok(name.context("cannot read this machine's name: set advertised.listeners")?.trim().to_owned())
}
