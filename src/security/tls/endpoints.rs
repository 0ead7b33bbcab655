//! The two ends of TLS, as rustls configurations. Sessions are never resumed: connections live long, and each
//! handshake should meet the trust store as it is now.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection};

use super::mapping::Rules;
use super::reload::Reloading;
use super::trust::Trust;
use super::{Session, names, parse_certificate, stores, suites};
use crate::config::Scope;

const RULES: &str = "ssl.principal.mapping.rules";

pub struct Acceptor {
    config: Reloading<ServerConfig>,
    rules: Rules,
}

impl Acceptor {
    pub fn load(settings: &Scope) -> Result<Self> {
        let rules = Rules::parse(settings.text(RULES).unwrap_or("DEFAULT")).context(RULES)?;
        Ok(Self { config: Reloading::load(settings, server_config)?, rules })
    }

    pub fn reload(&self) -> Result<bool> {
        self.config.reload()
    }

    pub fn accept(&self) -> io::Result<Box<Session>> {
        Ok(Session::new(ServerConnection::new(self.config.current()).map_err(io::Error::other)?.into()))
    }

    /// The user whom the client's certificate names, if it showed one.
    pub fn user(&self, session: &Session) -> Result<Option<String>> {
        let Some(certificate) = session.peer_certificate() else { return Ok(None) };
        let subject = names::rfc2253(parse_certificate(certificate)?.subject());
        let user = self.rules.user(&subject).filter(|user| !user.is_empty());
        user.map(Some).with_context(|| format!("{RULES} gives no user for {subject:?}"))
    }
}

pub struct Connector(Reloading<ClientConfig>);

impl Connector {
    pub fn load(settings: &Scope) -> Result<Self> {
        Reloading::load(settings, client_config).map(Self)
    }

    pub fn reload(&self) -> Result<bool> {
        self.0.reload()
    }

    /// It draws a key: not for a reactor.
    pub fn connect(&self, host: &str) -> io::Result<Box<Session>> {
        let host = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Session::new(ClientConnection::new(self.0.current(), host).map_err(io::Error::other)?.into()))
    }
}

fn server_config(settings: &Scope, identity: Option<CertifiedKey>) -> Result<ServerConfig> {
    let identity = identity.context("TLS needs ssl.keystore.location, or ssl.keystore.key with its chain")?;
    let (provider, versions) = suites::choose(settings, false)?;
    let builder = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&versions)?;
    let builder = match settings.text("ssl.client.auth") {
        None | Some("none") => builder.with_no_client_auth(),
        Some(wish) => {
            // The system's authorities would vouch for anyone who owns a domain.
            let trusted = stores::trusted(settings)?.context("ssl.client.auth needs a trust store")?;
            builder.with_client_cert_verifier(Arc::new(Trust::new(trusted, &provider, wish == "required")))
        }
    };
    let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    config.ignore_client_order = true;
    Ok(config)
}

fn client_config(settings: &Scope, identity: Option<CertifiedKey>) -> Result<ClientConfig> {
    let (provider, versions) = suites::choose(settings, true)?;
    let checks_host = settings.text("ssl.endpoint.identification.algorithm").is_some();
    let trust = Arc::new(Trust::new(stores::trusted_or_system(settings)?, &provider, checks_host));
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&versions)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(trust);
    let mut config = match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    Ok(config)
}
