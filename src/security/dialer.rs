//! What an outgoing connection needs, whether a command or another node makes it.

use std::sync::Arc;

use anyhow::Result;

use super::{sasl, tls};
use crate::config::{Protocol, Scope};

#[derive(Clone, Default)]
pub struct Dialer {
    pub tls: Option<Arc<tls::Connector>>,
    pub sasl: Option<Arc<sasl::Login>>,
}

impl Dialer {
    pub fn load(protocol: Protocol, mechanism: &str, settings: &Scope) -> Result<Self> {
        Ok(Self {
            tls: protocol.has_tls.then(|| tls::Connector::load(settings)).transpose()?.map(Arc::new),
            sasl: protocol.has_sasl.then(|| sasl::Login::load(mechanism, settings)).transpose()?.map(Arc::new),
        })
    }
}
