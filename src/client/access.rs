//! How a client introduces itself to a cluster, from the settings of a Kafka client.

use anyhow::{Result, ensure};

#[derive(Clone, Debug, Default)]
pub struct Access {
    pub(super) client_id: Option<String>,
}

impl Access {
    /// Reads `security.protocol`, `ssl.*`, `sasl.*` and `client.id`. Other keys tune producers and consumers.
    #[allow(dead_code)]
    pub fn from_properties(properties: &[(String, String)]) -> Result<Self> {
        let value = |key| properties.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.trim());
        let protocol = value("security.protocol").unwrap_or("PLAINTEXT");
        ensure!(protocol.eq_ignore_ascii_case("PLAINTEXT"), "security.protocol must be PLAINTEXT");
        Ok(Self { client_id: value("client.id").map(str::to_owned) })
    }
}
