//! A blocking connection that carries one request at a time, in the newest version that both ends know.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes, VersionRange};

use super::failure::accepted;
use super::race::first_success;
use super::{Access, Stream};
use crate::security::sasl::{Dialogue, Login};
use crate::security::tls::looks_like_tls;

/// Below what the first four bytes of an HTTP or TLS answer would claim.
const MAX_RESPONSE_BYTES: u32 = 256 << 20;
const CLIENT_ID: &str = "bobbin";
/// An answer that takes longer raises the question whether the broker still runs.
const PROBE_AFTER: Duration = Duration::from_secs(2);
const LEAST_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("no answer in time")]
struct Silent;

/// What it takes to ask whether the broker still runs.
struct Watch {
    peer: SocketAddr,
    timeout: Duration,
    access: Access,
}

pub struct Connection {
    socket: Stream<TcpStream>,
    watch: Option<Watch>,
    /// When to log in again, if the broker ends sessions.
    renewal: Option<(Instant, Arc<Login>)>,
    address: String,
    client_id: StrBytes,
    versions: Vec<ApiVersion>,
    correlation_id: i32,
}

impl Connection {
    /// Connects to the first of `addresses` that answers.
    pub fn bootstrap(addresses: &[String], timeout: Duration) -> Result<Self> {
        Self::bootstrap_with(addresses, timeout, Access::of_process())
    }

    pub fn bootstrap_with(addresses: &[String], timeout: Duration, access: &Access) -> Result<Self> {
        let access = access.clone();
        first_success(addresses.to_vec(), move |address| Self::open_with(&address, timeout, &access))
    }

    pub fn open(address: &str, timeout: Duration) -> Result<Self> {
        Self::open_with(address, timeout, Access::of_process())
    }

    /// Connects to the first of the name's addresses that answers.
    pub fn open_with(address: &str, timeout: Duration, access: &Access) -> Result<Self> {
        let peers = address.to_socket_addrs().with_context(|| format!("cannot connect to {address}"))?;
        let (address, access) = (address.to_owned(), access.clone());
        first_success(peers, move |peer| {
            let mut connection = Self::greet(&address, peer, timeout, &access)?;
            if let Some(login) = &access.dialer.sasl {
                connection.log_in(login.clone()).with_context(|| format!("cannot log in to {address}"))?;
            }
            connection.socket.wire.set_read_timeout(Some(timeout))?;
            connection.socket.wire.set_write_timeout(Some(timeout))?;
            Ok(connection)
        })
    }

    /// The steps before a login, which a running broker does at once.
    fn greet(address: &str, peer: SocketAddr, timeout: Duration, access: &Access) -> Result<Self> {
        let client_id = access.client_id.clone().map_or(CLIENT_ID.into(), StrBytes::from_string);
        let socket = connect(peer, patience(timeout)).with_context(|| format!("cannot connect to {address}"))?;
        let socket = match &access.dialer.tls {
            Some(connector) => Stream::secure(socket, connector, host_of(address))
                .map_err(explain)
                .with_context(|| format!("cannot set up TLS with {address}"))?,
            None => Stream::plain(socket),
        };
        let (versions, correlation_id) = (Vec::new(), 0);
        let mut connection = Self {
            socket,
            watch: None,
            renewal: None,
            address: address.to_owned(),
            client_id,
            versions,
            correlation_id,
        };
        // Every broker answers version 0, and later ones add nothing that we use.
        let response = connection.call_in(0, &ApiVersionsRequest::default())?;
        accepted(response.error_code, None).with_context(|| format!("{address} refused ApiVersions"))?;
        connection.versions = response.api_keys;
        connection.watch = Some(Watch { peer, timeout, access: access.clone() });
        Ok(connection)
    }

    /// A slow answer is worth the whole timeout, but a frozen broker is not. A new connection tells them apart.
    fn await_answer(&self) -> Result<()> {
        let (Some(Watch { peer, timeout, access }), wire) = (&self.watch, &self.socket.wire) else { return Ok(()) };
        let deadline = Instant::now() + *timeout;
        loop {
            let left = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
            wire.set_read_timeout(Some(left.ok_or(Silent)?.min(PROBE_AFTER)))?;
            match wire.peek(&mut [0]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if is_timeout(&error) => {}
                _ => return Ok(wire.set_read_timeout(Some(*timeout))?),
            }
            // A refusal may only mean that the broker has enough connections.
            if Self::greet(&self.address, *peer, *timeout, access).is_err_and(|error| error.is::<Silent>()) {
                return Err(Silent.into());
            }
        }
    }

    fn log_in(&mut self, login: Arc<Login>) -> Result<()> {
        let (began, (mut dialogue, mut frame)) = (Instant::now(), Dialogue::begin(login.clone()));
        while let Some(next) = dialogue.answer(&self.exchange_frame(&frame)?)? {
            frame = next;
        }
        self.renewal = dialogue.lifetime.and_then(|lifetime| Some((began.checked_add(lifetime / 5 * 4)?, login)));
        Ok(())
    }

    pub fn version<R: Request>(&self) -> Result<i16> {
        self.versions
            .iter()
            .find(|api| api.api_key == R::KEY)
            .map(|api| R::VERSIONS.intersect(&VersionRange { min: api.min_version, max: api.max_version }))
            .filter(|common| !common.is_empty())
            .map(|common| common.max)
            .with_context(|| format!("{} serves no version of {} in {}", self.address, api_name::<R>(), R::VERSIONS))
    }

    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.call_in(self.version::<R>()?, request)
    }

    /// Sends one frame and reads one. Neither has its size prefix.
    pub fn exchange_frame(&mut self, frame: &[u8]) -> Result<Bytes> {
        if let Some((_, login)) = self.renewal.take_if(|(due, _)| *due <= Instant::now()) {
            self.log_in(login).context("cannot log in again")?;
        }
        let mut frame = [&i32::try_from(frame.len())?.to_be_bytes(), frame].concat();
        self.socket.write_all(&frame).map_err(explain)?;

        self.await_answer()?;
        let mut size = [0; 4];
        self.socket.read_exact(&mut size).map_err(explain)?;
        ensure!(!looks_like_tls(size), "the listener speaks TLS; set security.protocol to SSL or SASL_SSL");
        let size = u32::from_be_bytes(size);
        ensure!(size <= MAX_RESPONSE_BYTES, "the answer is not in Kafka's plaintext protocol");
        frame.resize(size as usize, 0);
        self.socket.read_exact(&mut frame).map_err(explain)?;
        Ok(frame.into())
    }

    /// Hands the socket to a caller that drives it itself.
    pub fn into_socket(self) -> Stream<TcpStream> {
        self.socket
    }

    fn call_in<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        self.exchange(version, request).with_context(|| format!("{} to {}", api_name::<R>(), self.address))
    }

    fn exchange<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let mut frame = Vec::new();
        encode_as(self.client_id.clone(), request, version, self.correlation_id, &mut frame)?;
        let mut frame = self.exchange_frame(&frame[4..])?;
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
        ensure!(header.correlation_id == self.correlation_id, "the answer belongs to another request");
        R::Response::decode(&mut frame, version)
    }
}

/// Appends a whole frame, size included.
pub fn encode_request<R: Request>(request: &R, version: i16, correlation_id: i32, out: &mut Vec<u8>) -> Result<()> {
    encode_as(CLIENT_ID.into(), request, version, correlation_id, out)
}

fn encode_as<R: Request>(
    client_id: StrBytes,
    request: &R,
    version: i16,
    correlation_id: i32,
    out: &mut Vec<u8>,
) -> Result<()> {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(client_id))
        .encode(out, R::header_version(version))?;
    request.encode(out, version)?;
    let size = i32::try_from(out.len() - start - 4)?;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
    Ok(())
}

/// Renumbers a frame that `encode_request` made.
pub fn set_correlation_id(frame: &mut [u8], correlation_id: i32) {
    frame[8..12].copy_from_slice(&correlation_id.to_be_bytes());
}

/// How long a broker may take to greet a new connection.
fn patience(timeout: Duration) -> Duration {
    (timeout / 6).max(LEAST_PATIENCE).min(timeout)
}

fn connect(peer: SocketAddr, timeout: Duration) -> Result<TcpStream> {
    let socket = TcpStream::connect_timeout(&peer, timeout).map_err(explain)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))?;
    Ok(socket)
}

fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        _ if is_timeout(&error) => Silent.into(),
        ErrorKind::UnexpectedEof => anyhow!("the broker closed the connection"),
        _ => error.into(),
    }
}

fn api_name<R: Request>() -> String {
    ApiKey::try_from(R::KEY).map_or_else(|()| format!("API {}", R::KEY), |key| format!("{key:?}"))
}
