//! SASL as Kafka frames it. A listener has `Enabled` mechanisms, each of its connections a `Session`, and a client a `Login`.

mod client;
mod enabled;
mod login;
mod plain;
mod session;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, ensure};

pub use self::client::ClientSession;
pub use self::enabled::Enabled;
pub use self::login::Login;
pub use self::session::{Refusal, Reply, Session};
use super::jaas::Jaas;
use super::scram;
use crate::config::Scope;

const STOCK_PACKAGE: &str = "org.apache.kafka.common.security.";
/// Kafka's own classes that do what bobbin does anyway.
const STOCK_CLASSES: [&str; 11] = [
    "SaslClientCallbackHandler",
    "PlainServerCallbackHandler",
    "ScramServerCallbackHandler",
    "OAuthBearerSaslClientCallbackHandler",
    "OAuthBearerLoginCallbackHandler",
    "OAuthBearerValidatorCallbackHandler",
    "DefaultJwtRetriever",
    "FileJwtRetriever",
    "ClientCredentialsJwtRetriever",
    "DefaultJwtValidator",
    "BrokerJwtValidator",
];
const CLASS_SETTINGS: [&str; 5] = [
    "sasl.client.callback.handler.class",
    "sasl.login.callback.handler.class",
    "sasl.server.callback.handler.class",
    "sasl.oauthbearer.jwt.retriever.class",
    "sasl.oauthbearer.jwt.validator.class",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(scram::Mechanism),
    OAuthBearer,
}

impl Mechanism {
    pub(super) fn parse(name: &str) -> Result<Self> {
        let mut all = scram::Mechanism::ALL.map(Self::Scram).into_iter().chain([Self::Plain, Self::OAuthBearer]);
        all.find(|mechanism| mechanism.name() == name).with_context(|| {
            format!("the mechanism must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER, not {name:?}")
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(mechanism) => mechanism.name(),
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }

    /// The JAAS options, once it is certain that the settings ask for no Java code.
    fn jaas(self, settings: &Scope) -> Result<Jaas> {
        for key in CLASS_SETTINGS {
            let is_stock = |class: &str| {
                class.starts_with(STOCK_PACKAGE) && STOCK_CLASSES.contains(&class.rsplit('.').next().unwrap_or(class))
            };
            ensure!(settings.text(key).is_none_or(is_stock), "{key} asks for a Java plug-in; remove it");
        }
        let Some(text) = settings.text("sasl.jaas.config") else { return Ok(Jaas::default()) };
        let jaas = Jaas::parse(text).context("sasl.jaas.config cannot be read")?;
        // Kafka takes either of these two modules for either kind of password.
        let modules: &[_] = match self {
            Self::Plain => &["plain.PlainLoginModule", "scram.ScramLoginModule"],
            Self::Scram(_) => &["scram.ScramLoginModule", "plain.PlainLoginModule"],
            Self::OAuthBearer => &["oauthbearer.OAuthBearerLoginModule"],
        };
        let is_stock = jaas.module.strip_prefix(STOCK_PACKAGE).is_some_and(|module| modules.contains(&module));
        ensure!(is_stock, "the login module in sasl.jaas.config must be {STOCK_PACKAGE}{}", modules[0]);
        Ok(jaas)
    }
}

/// Why a client's message proves nothing. This is for the log: the client is told less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("a message is malformed")]
    Malformed,
    #[error("the user is unknown or the password is wrong")]
    BadCredentials,
    #[error("the client asks to act as another user")]
    OtherIdentity,
    #[error("the token {0}")]
    BadToken(&'static str),
}

/// Splits the GS2 header (RFC 5801) off a first message, and gives the user whom it asks to act as, if any.
pub(super) fn authorization_id(message: &str) -> Option<(Option<String>, &str)> {
    let (acts_as, rest) = message.strip_prefix("n,").or(message.strip_prefix("y,"))?.split_once(',')?;
    Some((if acts_as.is_empty() { None } else { Some(unescape_name(acts_as.strip_prefix("a=")?)?) }, rest))
}

pub(super) fn unescape_name(escaped: &str) -> Option<String> {
    let mut pieces = escaped.split('=');
    let mut name = pieces.next()?.to_owned();
    for piece in pieces {
        let (sign, rest) = match piece.split_at_checked(2)? {
            ("2C", rest) => (',', rest),
            ("3D", rest) => ('=', rest),
            _ => return None,
        };
        name.push(sign);
        name.push_str(rest);
    }
    (!name.is_empty() && !name.contains('\0')).then_some(name)
}
