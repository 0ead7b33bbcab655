//! The client's half: a token from a file, or from an endpoint by the client credentials grant (RFC 6749, 4.4).

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tracing::warn;

use super::SEPARATOR;
use super::source::Source;
use crate::config::Scope;
use crate::security::POISONED;
use crate::security::jaas::Jaas;

const URL: &str = "sasl.oauthbearer.token.endpoint.url";
/// For an endpoint that does not say how long its tokens last.
const DEFAULT_LIFETIME_SECONDS: u64 = 60;
const MAX_LIFETIME_SECONDS: u64 = 24 * 60 * 60;
const RETRY_TIME: Duration = Duration::from_secs(1);

pub struct Tokens {
    source: Source,
    authorization: String,
    scope: Option<String>,
    extensions: String,
    /// With the time at which to replace it.
    cached: Mutex<Option<(String, Instant)>>,
    is_kept_fresh: AtomicBool,
}

impl Tokens {
    pub fn load(settings: &Scope, jaas: &Jaas) -> Result<Arc<Self>> {
        let source = Source::load(URL, settings, jaas)?;
        let either = |key, option| settings.text(key).or(jaas.option(option));
        let credential = |key, option| {
            let value =
                either(key, option).with_context(|| format!("{URL} needs {key}, or the JAAS option {option}"))?;
            anyhow::Ok(match settings.get("sasl.oauthbearer.header.urlencode") {
                true => String::from_iter(form_urlencoded::byte_serialize(value.as_bytes())),
                false => value.into(),
            })
        };
        let mut authorization = String::new();
        if matches!(source, Source::Web(..)) {
            let id = credential("sasl.oauthbearer.client.credentials.client.id", "clientId")?;
            let secret = credential("sasl.oauthbearer.client.credentials.client.secret", "clientSecret")?;
            authorization = format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}")));
        }
        let extension = |(name, value)| format!("{name}={value}{SEPARATOR}");
        Ok(Arc::new(Self {
            source,
            authorization,
            scope: either("sasl.oauthbearer.scope", "scope").map(str::to_owned),
            extensions: jaas.options_after("extension_").map(extension).collect(),
            cached: Mutex::default(),
            is_kept_fresh: AtomicBool::new(false),
        }))
    }

    pub fn first_message(&self) -> Result<String> {
        let cached = self.cached.lock().expect(POISONED).clone();
        let token = match cached {
            _ if self.is_kept_fresh.load(Ordering::Relaxed) => {
                cached.with_context(|| format!("{URL} has given no token"))?.0
            }
            Some((token, due)) if Instant::now() < due => token,
            _ => self.renew().with_context(|| format!("cannot get a token from {URL}"))?.0,
        };
        Ok(format!("n,,{SEPARATOR}auth=Bearer {token}{SEPARATOR}{}{SEPARATOR}", self.extensions))
    }

    pub fn keep_fresh(self: &Arc<Self>) -> std::io::Result<()> {
        let tokens = self.clone();
        tokens.is_kept_fresh.store(true, Ordering::Relaxed);
        let renew_forever = move || {
            let mut has_failed = false;
            loop {
                let renewed = tokens.renew();
                if let (Err(error), false) = (&renewed, has_failed) {
                    warn!("cannot get a token from {URL}, and keeps trying: {error:#}");
                }
                has_failed = renewed.is_err();
                let wait = renewed.map(|(_, due)| due.saturating_duration_since(Instant::now()));
                thread::sleep(wait.unwrap_or_default().max(RETRY_TIME));
            }
        };
        thread::Builder::new().name("token".into()).spawn(renew_forever).map(drop)
    }

    fn renew(&self) -> Result<(String, Instant)> {
        let asked = Instant::now();
        let (token, lifetime) = self.fetch()?;
        ensure!(!token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()), "what it gives is no token");
        let renewed = (token, asked + lifetime * 4 / 5);
        *self.cached.lock().expect(POISONED) = Some(renewed.clone());
        Ok(renewed)
    }

    fn fetch(&self) -> Result<(String, Duration)> {
        let Source::Web(endpoint) = &self.source else {
            return Ok((String::from_utf8_lossy(&self.source.read()?).trim().to_owned(), Duration::ZERO));
        };
        let form =
            [("grant_type", "client_credentials")].into_iter().chain(self.scope.as_deref().map(|s| ("scope", s)));
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let grant = endpoint.post_form(&self.authorization, form)?;
        let grant: Value = serde_json::from_slice(&grant).context("it is not JSON")?;
        let token = grant["access_token"].as_str().context("the answer has no access_token")?;
        let seconds = grant["expires_in"].as_u64().unwrap_or(DEFAULT_LIFETIME_SECONDS).min(MAX_LIFETIME_SECONDS);
        Ok((token.to_owned(), Duration::from_secs(seconds)))
    }
}
