//! The public keys that sign tokens (RFC 7517), kept fresh by a thread of their own.

use std::sync::{Arc, OnceLock, RwLock};
use std::thread::{self, Thread};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jsonwebtoken::DecodingKey;
use serde_json::Value;
use tracing::warn;

use super::source::Source;
use crate::config::Scope;
use crate::env::Backoff;
use crate::security::POISONED;
use crate::security::jaas::Jaas;

const URL: &str = "sasl.oauthbearer.jwks.endpoint.url";
const MAX_KEYS: usize = 256;
/// A file is read this often, and tokens with unknown keys cause no more fetches than one in this time.
const PAUSE: Duration = Duration::from_secs(1);

pub struct Key {
    pub id: Option<String>,
    pub algorithm: Option<String>,
    pub key: DecodingKey,
}

pub struct Keys {
    source: Source,
    current: RwLock<Arc<[Key]>>,
    interval: Duration,
    retry: Backoff,
    refresher: OnceLock<Thread>,
}

impl Keys {
    /// A file must be good now. An endpoint is not asked until `keep_fresh`.
    pub fn load(settings: &Scope, jaas: &Jaas) -> Result<Arc<Self>> {
        let source = Source::load(URL, settings, jaas)?;
        let is_file = matches!(source, Source::File(_));
        let time = |key| settings.millis(key).unwrap_or_default().max(Duration::from_millis(10));
        let keys = Self {
            source,
            current: RwLock::default(),
            interval: if is_file { PAUSE } else { time("sasl.oauthbearer.jwks.endpoint.refresh.ms") },
            retry: Backoff::new(
                time("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms"),
                time("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms"),
            ),
            refresher: OnceLock::new(),
        };
        if is_file {
            keys.refresh().context(URL)?;
        }
        Ok(Arc::new(keys))
    }

    pub fn current(&self) -> Arc<[Key]> {
        self.current.read().expect(POISONED).clone()
    }

    /// A token names a key that is unknown here, so the issuer may have a new one.
    pub fn refresh_soon(&self) {
        self.refresher.get().into_iter().for_each(Thread::unpark);
    }

    /// An issuer that is down does not keep the broker from starting, and so from serving its other mechanisms.
    pub fn keep_fresh(self: &Arc<Self>) -> std::io::Result<()> {
        let (keys, first) = (self.clone(), self.refresh());
        let thread = thread::Builder::new().name("jwks".into()).spawn(move || keys.refresh_forever(first))?;
        self.refresher.get_or_init(|| thread.thread().clone());
        Ok(())
    }

    fn refresh_forever(&self, mut outcome: Result<()>) {
        let mut backoff = None::<Backoff>;
        loop {
            if let (Err(error), None) = (&outcome, &backoff) {
                warn!("cannot refresh the keys of {URL}, and keeps those that it has: {error:#}");
            }
            backoff = outcome.is_err().then(|| backoff.unwrap_or(self.retry));
            let wait = backoff.as_mut().map_or(self.interval, Backoff::next_pause);
            thread::sleep(wait.min(PAUSE));
            thread::park_timeout(wait.saturating_sub(PAUSE));
            outcome = self.refresh();
        }
    }

    fn refresh(&self) -> Result<()> {
        let keys = parse(&self.source.read()?)?;
        *self.current.write().expect(POISONED) = keys.into();
        Ok(())
    }
}

/// Keys of other kinds and for other uses are passed over, as the RFC asks.
pub fn parse(json: &[u8]) -> Result<Vec<Key>> {
    let set: Value = serde_json::from_slice(json).context("it is not JSON")?;
    let keys: Vec<_> = set["keys"].as_array().into_iter().flatten().filter_map(signing_key).collect();
    ensure!(!keys.is_empty(), "it holds no RSA, P-256, P-384 or Ed25519 key for signatures");
    ensure!(keys.len() <= MAX_KEYS, "it holds more than {MAX_KEYS} keys");
    Ok(keys)
}

fn signing_key(jwk: &Value) -> Option<Key> {
    let text = |name| jwk.get(name)?.as_str();
    let number = |name| Some(text(name)?.trim_end_matches('='));
    let key = match (text("kty")?, text("crv"), text("use").unwrap_or("sig")) {
        ("RSA", _, "sig") => DecodingKey::from_rsa_components(number("n")?, number("e")?),
        ("EC", Some("P-256" | "P-384"), "sig") => DecodingKey::from_ec_components(number("x")?, number("y")?),
        ("OKP", Some("Ed25519"), "sig") => DecodingKey::from_ed_components(number("x")?),
        _ => return None,
    };
    Some(Key { id: text("kid").map(str::to_owned), algorithm: text("alg").map(str::to_owned), key: key.ok()? })
}
