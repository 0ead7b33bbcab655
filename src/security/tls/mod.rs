//! TLS by rustls, under Kafka's settings. An `Acceptor` or a `Connector` makes a `Session` for each connection.

mod endpoints;
pub mod mapping;
pub mod names;
mod pem;
mod reload;
mod session;
mod stores;
mod suites;
mod trust;

use anyhow::{Result, anyhow};
use x509_parser::prelude::{FromDer, X509Certificate};

pub use self::endpoints::{Acceptor, Connector};
pub use self::session::{Session, looks_like_tls};
pub(super) use self::stores::trusted_or_system;
pub(super) use self::suites::provider;

fn parse_certificate(der: &[u8]) -> Result<X509Certificate<'_>> {
    match X509Certificate::from_der(der) {
        Ok(([], certificate)) => Ok(certificate),
        _ => Err(anyhow!("a certificate is malformed")),
    }
}
