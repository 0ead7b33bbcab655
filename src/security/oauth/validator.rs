//! The server's half: a token's signature, and then its claims.

use std::sync::Arc;

use anyhow::Result;
use jsonwebtoken::Validation;
use serde_json::Value;

use super::SEPARATOR;
use super::keys::{Key, Keys};
use crate::config::Scope;
use crate::security::jaas::Jaas;
use crate::security::sasl::Failure::{self, BadToken};
use crate::security::sasl::authorization_id;

/// A token that names no key is tried against this many.
const MAX_KEYS_TRIED: usize = 8;

pub struct Validator {
    pub keys: Arc<Keys>,
    issuer: Option<String>,
    audiences: Vec<String>,
    skew_ms: i64,
    user_claim: String,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Bearer {
    pub user: String,
    /// Later than the time of the check.
    pub expires_ms: i64,
}

impl Validator {
    pub fn load(settings: &Scope, jaas: &Jaas) -> Result<Self> {
        Ok(Self {
            keys: Keys::load(settings, jaas)?,
            issuer: settings.text("sasl.oauthbearer.expected.issuer").map(str::to_owned),
            audiences: settings.list("sasl.oauthbearer.expected.audience").into_iter().map(str::to_owned).collect(),
            skew_ms: 1000 * settings.get::<i64>("sasl.oauthbearer.clock.skew.seconds"),
            user_claim: settings.text("sasl.oauthbearer.sub.claim.name").unwrap_or("sub").to_owned(),
        })
    }

    /// Takes a client's first message. It checks a signature: not for a reactor.
    pub fn check(&self, message: &str, now_ms: i64) -> Result<Bearer, Failure> {
        let (acts_as, token) = parse_first_message(message).ok_or(Failure::Malformed)?;
        let bearer = self.judge(&self.signed_claims(token)?, now_ms)?;
        if acts_as.is_some_and(|other| other != bearer.user) { Err(Failure::OtherIdentity) } else { Ok(bearer) }
    }

    fn signed_claims(&self, token: &str) -> Result<Value, Failure> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| BadToken("is not a signed JWT"))?;
        let keys = self.keys.current();
        let mut named = keys.iter().filter(|key| header.kid.is_none() || key.id == header.kid).peekable();
        if named.peek().is_none() {
            self.keys.refresh_soon();
            return Err(BadToken("is signed by an unknown key"));
        }
        // The library refuses an algorithm of another family than the key's, so a public key is never an HMAC secret.
        let mut signature_only = Validation::new(header.alg);
        (signature_only.validate_exp, signature_only.validate_aud) = (false, false);
        signature_only.required_spec_claims.clear();
        let suits = |key: &&Key| key.algorithm.as_ref().is_none_or(|name| name.parse().ok() == Some(header.alg));
        let verify = |key: &Key| jsonwebtoken::decode::<Value>(token, &key.key, &signature_only).ok();
        let verified = named.filter(suits).take(MAX_KEYS_TRIED).find_map(verify);
        verified.map(|token| token.claims).ok_or(BadToken("has a wrong signature"))
    }

    fn judge(&self, claims: &Value, now_ms: i64) -> Result<Bearer, Failure> {
        let time_ms = |name: &str| claims[name].as_f64().map(|seconds| (seconds * 1000.0) as i64);
        let expiry = time_ms("exp").ok_or(BadToken("has no exp"))?;
        let expires_ms = if expiry > now_ms { expiry } else { expiry.saturating_add(self.skew_ms) };
        if expires_ms <= now_ms {
            return Err(BadToken("has expired"));
        }
        if time_ms("nbf").is_some_and(|start| start > now_ms.saturating_add(self.skew_ms)) {
            return Err(BadToken("is not valid yet"));
        }
        if self.issuer.as_deref().is_some_and(|issuer| claims["iss"] != issuer) {
            return Err(BadToken("is not from sasl.oauthbearer.expected.issuer"));
        }
        let is_ours = |audience: &Value| self.audiences.iter().any(|ours| audience == ours);
        let is_for_us = match &claims["aud"] {
            Value::Null => self.audiences.is_empty(),
            Value::Array(audiences) => audiences.iter().any(is_ours),
            audience => is_ours(audience),
        };
        if !is_for_us {
            return Err(BadToken("is not for sasl.oauthbearer.expected.audience"));
        }
        let user = claims[&self.user_claim].as_str().filter(|user| !user.trim().is_empty());
        let user = user.ok_or(BadToken("names no user in sasl.oauthbearer.sub.claim.name"))?;
        Ok(Bearer { user: user.into(), expires_ms })
    }
}

/// Gives the user to act as, if any, and the token. Extensions are not signed, and are ignored.
fn parse_first_message(message: &str) -> Option<(Option<String>, &str)> {
    let (acts_as, rest) = authorization_id(message)?;
    let fields = rest.strip_prefix(SEPARATOR)?.strip_suffix(SEPARATOR)?.strip_suffix(SEPARATOR)?;
    let (scheme, token) = fields.split(SEPARATOR).find_map(|field| field.strip_prefix("auth="))?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some((acts_as, token.trim_start()))
}
