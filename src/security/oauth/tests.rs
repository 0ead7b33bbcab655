use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use super::validator::Bearer;
use super::*;
use crate::security::jaas::Jaas;
use crate::security::sasl::Failure::{self, BadToken};
use crate::security::{random, scope};

const NOW_MS: i64 = 1_000_000;

struct Issuer {
    key: Ed25519KeyPair,
    validator: Validator,
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

fn new_key() -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&random::<32>()).unwrap()
}

fn token<S: AsRef<[u8]>>(header: Value, changes: Value, sign: impl FnOnce(&[u8]) -> S) -> String {
    let mut claims = json!({"sub": "ann", "iss": "us", "aud": "kafka", "exp": 1060});
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    let signed = format!("{}.{}", encode(header.to_string()), encode(claims.to_string()));
    format!("{signed}.{}", encode(sign(signed.as_bytes())))
}

impl Issuer {
    fn new() -> Self {
        let (key, file) = (new_key(), tempfile::NamedTempFile::new().unwrap());
        let public = json!({"kty": "OKP", "crv": "Ed25519", "kid": "1", "x": encode(key.public_key())});
        std::fs::write(&file, json!({"keys": [{"kty": "oct", "kid": "2", "k": "AA"}, public]}).to_string()).unwrap();
        let settings = scope(&[
            ("sasl.oauthbearer.jwks.endpoint.url", &format!("file://{}", file.path().display())),
            ("sasl.oauthbearer.expected.issuer", "us"),
            ("sasl.oauthbearer.expected.audience", "other,kafka"),
        ]);
        Self { key, validator: Validator::load(&settings, &Jaas::default()).unwrap() }
    }

    fn issue(&self, changes: Value) -> String {
        token(json!({"alg": "EdDSA", "kid": "1"}), changes, |signed| self.key.sign(signed))
    }

    fn check(&self, token: &str) -> Result<Bearer, Failure> {
        self.validator.check(&format!("n,,\x01host=a\x01auth=Bearer {token}\x01\x01"), NOW_MS)
    }
}

#[test]
fn claims_are_checked_with_leeway_on_time() {
    let issuer = Issuer::new();
    for (changes, expected) in [
        (json!({}), Ok(1_060_000)),
        (json!({"aud": ["x", "kafka"], "nbf": 1030}), Ok(1_060_000)),
        (json!({"exp": 990}), Ok(1_020_000)),
        (json!({"exp": 970}), Err("has expired")),
        (json!({"exp": null}), Err("has no exp")),
        (json!({"nbf": 1031}), Err("is not valid yet")),
        (json!({"iss": null}), Err("is not from sasl.oauthbearer.expected.issuer")),
        (json!({"aud": ["x"]}), Err("is not for sasl.oauthbearer.expected.audience")),
        (json!({"aud": null}), Err("is not for sasl.oauthbearer.expected.audience")),
        (json!({"sub": " "}), Err("names no user in sasl.oauthbearer.sub.claim.name")),
    ] {
        let expected = expected.map(|expires_ms| Bearer { user: "ann".into(), expires_ms }).map_err(BadToken);
        assert_eq!(issuer.check(&issuer.issue(changes.clone())), expected, "{changes}");
    }
}

#[test]
fn only_a_published_key_can_sign() {
    let issuer = Issuer::new();
    let public_as_secret = hmac::Key::new(hmac::HMAC_SHA256, issuer.key.public_key().as_ref());
    let by_hmac = |kid| token(json!({"alg": "HS256", "kid": kid}), json!({}), |it| hmac::sign(&public_as_secret, it));
    for (token, expected) in [
        (token(json!({"alg": "none"}), json!({}), |_| ""), "is not a signed JWT"),
        (token(json!({"alg": "EdDSA"}), json!({}), |signed| new_key().sign(signed)), "has a wrong signature"),
        (token(json!({"alg": "RS256"}), json!({}), |_| "x"), "has a wrong signature"),
        (by_hmac("1"), "has a wrong signature"),
        (by_hmac("2"), "is signed by an unknown key"),
    ] {
        assert_eq!(issuer.check(&token), Err(BadToken(expected)), "{token}");
    }
}

#[test]
fn a_token_file_makes_a_first_message_that_the_server_takes() {
    let (issuer, file) = (Issuer::new(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, issuer.issue(json!({})) + "\n").unwrap();
    let settings = scope(&[("sasl.oauthbearer.token.endpoint.url", &format!("file:{}", file.path().display()))]);
    let jaas = Jaas::parse("M required extension_pool=a;").unwrap();
    let message = Tokens::load(&settings, &jaas).unwrap().first_message().unwrap();
    assert!(message.ends_with("\x01pool=a\x01\x01"));
    let check = |message: &str| issuer.validator.check(message, NOW_MS).map(|bearer| bearer.user);
    assert_eq!(check(&message), Ok("ann".into()));
    assert_eq!(check(&message.replace("n,,", "n,a=bob,")), Err(Failure::OtherIdentity));
    assert_eq!(check(&message.replace("Bearer", "Basic")), Err(Failure::Malformed));
}
