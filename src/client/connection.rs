//! One connection's protocol: versions, the login, and which answer belongs to which request. It does no I/O itself.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use kafka_protocol::protocol::{Request, StrBytes, VersionRange};

use super::failure::accepted;
use crate::protocol::exchange::{BadResponse, decode_response, put_request};
use crate::security::sasl::{ClientSession, Login};

/// Carries frames, without their size prefixes, and fails if that takes too long.
pub trait Transport {
    async fn send(&mut self, frame: Bytes) -> Result<()>;

    async fn receive(&mut self) -> Result<Bytes>;
}

/// It is of no more use after a call that failed or was dropped.
pub struct Connection<T> {
    pub transport: T,
    address: String,
    client_id: StrBytes,
    versions: Vec<ApiVersion>,
    /// When to log in again, if the broker ends sessions.
    renewal: Option<(Duration, Arc<Login>)>,
    /// The correlation ids of the last request and the last answer.
    sent: i32,
    answered: i32,
}

impl<T: Transport> Connection<T> {
    /// Learns which versions the broker serves.
    pub(super) async fn greet(transport: T, address: &str, client_id: StrBytes) -> Result<Self> {
        let (address, versions) = (address.to_owned(), Vec::new());
        let mut connection = Self { transport, address, client_id, versions, renewal: None, sent: 0, answered: 0 };
        // Every broker answers version 0, and later ones add nothing that we use.
        let response = connection.call(0, &ApiVersionsRequest::default()).await?;
        accepted(response.error_code, None).with_context(|| format!("{} refused ApiVersions", connection.address))?;
        Ok(Self { versions: response.api_keys, ..connection })
    }

    /// It may hash a password or fetch a token, so it is not for a reactor.
    pub(super) async fn log_in(&mut self, login: Arc<Login>, now: Duration) -> Result<()> {
        let (mut session, mut frame) = ClientSession::begin(login.clone());
        while let Some(next) = session.answer(&self.exchange_frame(frame.into()).await?)? {
            frame = next;
        }
        self.renewal = session.lifetime.and_then(|lifetime| Some((now.checked_add(lifetime / 5 * 4)?, login)));
        Ok(())
    }

    pub(super) async fn renew_login(&mut self, now: Duration) -> Result<()> {
        let Some((_, login)) = self.renewal.take_if(|(due, _)| *due <= now) else { return Ok(()) };
        self.log_in(login, now).await.context("cannot log in again")
    }

    /// The newest that both ends know.
    pub fn version<R: Request>(&self) -> Result<i16> {
        self.versions
            .iter()
            .find(|api| api.api_key == R::KEY)
            .map(|api| R::VERSIONS.intersect(&VersionRange { min: api.min_version, max: api.max_version }))
            .filter(|common| !common.is_empty())
            .map(|common| common.max)
            .with_context(|| format!("{} serves no version of {} in {}", self.address, api_name::<R>(), R::VERSIONS))
    }

    pub(super) async fn call<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        let outcome = async {
            self.send(version, request).await?;
            self.receive::<R>(version).await
        };
        outcome.await.with_context(|| format!("{} to {}", api_name::<R>(), self.address))
    }

    /// Several requests may be sent before the first answer is received.
    pub async fn send<R: Request>(&mut self, version: i16, request: &R) -> Result<()> {
        self.sent = self.sent.wrapping_add(1);
        let mut frame = Vec::new();
        put_request(self.client_id.clone(), request, version, self.sent, &mut frame)?;
        self.transport.send(frame.into()).await
    }

    pub async fn receive<R: Request>(&mut self, version: i16) -> Result<R::Response> {
        let frame = self.transport.receive().await?;
        self.answered = self.answered.wrapping_add(1);
        ensure!(frame.starts_with(&self.answered.to_be_bytes()), BadResponse("it belongs to another request".into()));
        Ok(decode_response(frame, version)?)
    }

    /// For a request that the caller encodes.
    pub(super) async fn exchange_frame(&mut self, frame: Bytes) -> Result<Bytes> {
        self.transport.send(frame).await?;
        self.transport.receive().await
    }
}

fn api_name<R: Request>() -> String {
    ApiKey::try_from(R::KEY).map_or_else(|()| format!("API {}", R::KEY), |key| format!("{key:?}"))
}
