//! How a client introduces itself to a cluster, from the settings of a Kafka client.

use anyhow::{Context, Result, anyhow};
use kafka_protocol::protocol::StrBytes;

use crate::config::{Protocol, Scope};
use crate::protocol::exchange::CLIENT_ID;
use crate::security::Dialer;

#[derive(Clone, Default)]
pub struct Access {
    client_id: Option<String>,
    pub(super) dialer: Dialer,
}

impl Access {
    /// Reads `security.protocol`, `ssl.*`, `sasl.*` and `client.id`. Other keys tune producers and consumers.
    pub fn from_properties(properties: &[(String, String)]) -> Result<Self> {
        let value = |key| properties.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.trim());
        let protocol = Protocol::parse(value("security.protocol").unwrap_or("PLAINTEXT"));
        let protocol = protocol.context("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")?;
        let mechanism = value("sasl.mechanism").or((!protocol.has_sasl).then_some(""));
        let mechanism = mechanism.context("security.protocol asks for SASL, so sasl.mechanism must be set")?;
        let settings = Scope::of_client(properties.iter().map(|(key, value)| (key.as_str(), value.as_str())));
        let dialer = Dialer::load(protocol, mechanism, &settings.map_err(|why| anyhow!(why))?)?;
        Ok(Self { client_id: value("client.id").map(str::to_owned), dialer })
    }

    pub(super) fn client_id(&self) -> StrBytes {
        self.client_id.clone().map_or(CLIENT_ID.into(), StrBytes::from_string)
    }

    pub fn is_plaintext(&self) -> bool {
        self.dialer.tls.is_none() && self.dialer.sasl.is_none()
    }
}
