//! All that a node needs to secure its listeners and to dial other nodes, loaded once and shared by its threads.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result, ensure};
use tracing::{info, warn};

use super::scram::Seeds;
use super::{sasl, tls};
use crate::config::{LinkSecurity, ListenerSecurity, Protocol, Scope, SecurityConfig};

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// The default is for an executor that neither listens nor dials.
#[derive(Default)]
pub struct Security {
    authenticators: Vec<Arc<Authenticator>>,
    pub seeds: Arc<Seeds>,
    pub to_brokers: Dialer,
    pub to_controllers: Dialer,
}

/// What one listener asks of a connection before it serves it.
pub struct Authenticator {
    pub listener: String,
    pub tls: Option<tls::Acceptor>,
    pub sasl: Option<Arc<sasl::Enabled>>,
    pub seeds: Arc<Seeds>,
    pub max_request_bytes: usize,
    pub time_limit: Duration,
    pub failure_delay: Duration,
}

/// What an outgoing connection needs, whether a command or another node makes it.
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

impl Security {
    /// Reads files and hashes passwords, but asks no other host, so that it is also the verdict on the settings.
    pub fn load(config: &SecurityConfig) -> Result<Arc<Self>> {
        let seeds = Arc::new(Seeds::parse(config.seed_users()).context("sasl.scram.seed.users")?);
        let authenticator =
            |it: &ListenerSecurity| Authenticator::load(it, &seeds).with_context(|| format!("listener {}", it.name));
        let authenticators = config.listeners.iter().map(authenticator).collect::<Result<Vec<_>>>()?;
        let dialer = |link: &Option<LinkSecurity>| {
            let Some(link) = link else { return Ok(Dialer::default()) };
            load_dialer(link, &authenticators)
                .with_context(|| format!("dialling other nodes on listener {}", link.listener))
        };
        let (to_brokers, to_controllers) = (dialer(&config.to_brokers)?, dialer(&config.to_controllers)?);
        Ok(Arc::new(Self { authenticators, seeds, to_brokers, to_controllers }))
    }

    pub fn authenticator(&self, listener: &str) -> Arc<Authenticator> {
        self.authenticators.iter().find(|it| it.listener == listener).expect("every listener has one").clone()
    }

    /// Starts the threads that follow stores, signing keys and this node's own tokens.
    pub fn keep_fresh(self: &Arc<Self>) -> io::Result<()> {
        let dialers = [&self.to_brokers, &self.to_controllers];
        dialers.iter().flat_map(|dialer| &dialer.sasl).try_for_each(|login| login.keep_fresh())?;
        self.authenticators.iter().flat_map(|it| &it.sasl).try_for_each(|enabled| enabled.keep_fresh())?;
        if self.authenticators.iter().any(|it| it.tls.is_some()) || dialers.iter().any(|dialer| dialer.tls.is_some()) {
            let security = self.clone();
            thread::Builder::new().name("certificates".into()).spawn(move || security.reload_forever())?;
        }
        Ok(())
    }

    fn reload_forever(&self) {
        let note = |user: &str, outcome: Option<Result<bool>>| match outcome {
            Some(Ok(true)) => info!("reloaded the certificates of {user}"),
            Some(Err(error)) => warn!("keeping the old certificates of {user}: {error:#}"),
            Some(Ok(false)) | None => {}
        };
        loop {
            thread::sleep(RELOAD_INTERVAL);
            for Authenticator { listener, tls, .. } in self.authenticators.iter().map(Arc::as_ref) {
                note(&format!("listener {listener}"), tls.as_ref().map(tls::Acceptor::reload));
            }
            note("links to brokers", self.to_brokers.tls.as_deref().map(tls::Connector::reload));
            note("links to controllers", self.to_controllers.tls.as_deref().map(tls::Connector::reload));
        }
    }
}

impl Authenticator {
    fn load(listener: &ListenerSecurity, seeds: &Arc<Seeds>) -> Result<Arc<Self>> {
        let ListenerSecurity { name, protocol, settings, mechanisms } = listener;
        Ok(Arc::new(Self {
            listener: name.clone(),
            tls: protocol.has_tls.then(|| tls::Acceptor::load(settings)).transpose()?,
            sasl: protocol.has_sasl.then(|| sasl::Enabled::load(mechanisms)).transpose()?.map(Arc::new),
            seeds: seeds.clone(),
            max_request_bytes: settings.get("sasl.server.max.receive.size"),
            time_limit: Duration::from_millis(settings.get("connection.authentication.timeout.ms")),
            failure_delay: Duration::from_millis(settings.get("connection.failed.authentication.delay.ms")),
        }))
    }
}

fn load_dialer(link: &LinkSecurity, authenticators: &[Arc<Authenticator>]) -> Result<Dialer> {
    let LinkSecurity { listener, protocol, mechanism_key, mechanism, settings } = link;
    let own = authenticators.iter().find(|it| it.listener == *listener).and_then(|it| it.sasl.as_ref());
    let is_offered = own.is_none_or(|enabled| enabled.names().any(|name| name == mechanism));
    ensure!(is_offered, "{mechanism_key} is {mechanism:?}, but must be one of its sasl.enabled.mechanisms");
    if protocol.has_sasl {
        sasl::Mechanism::parse(mechanism).context(*mechanism_key)?;
    }
    Dialer::load(*protocol, mechanism, settings)
}
