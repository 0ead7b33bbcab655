//! A client's credentials, and the messages with which it proves them.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::Mechanism;
use crate::config::Scope;
use crate::security::oauth::Tokens;
use crate::security::scram;

pub struct Login {
    pub(super) mechanism: Mechanism,
    proof: Proof,
}

enum Proof {
    Password { user: String, password: String },
    Token(Arc<Tokens>),
}

/// A login whose first message has been sent.
pub(super) enum Attempt {
    Plain,
    Scram(scram::Client),
    Token { is_refused: bool },
}

impl Login {
    pub fn load(mechanism: &str, settings: &Scope) -> Result<Self> {
        let mechanism = Mechanism::parse(mechanism)?;
        let jaas = mechanism.jaas(settings)?;
        let option = |name| {
            let value = jaas.option(name).map(str::to_owned);
            value.with_context(|| format!("{} needs the option {name} in sasl.jaas.config", mechanism.name()))
        };
        let proof = match mechanism {
            Mechanism::OAuthBearer => Proof::Token(Tokens::load(settings, &jaas)?),
            _ => Proof::Password { user: option("username")?, password: option("password")? },
        };
        Ok(Self { mechanism, proof })
    }

    /// From now on a thread fetches tokens ahead of need, and no login waits for their endpoint.
    pub fn keep_fresh(&self) -> std::io::Result<()> {
        match &self.proof {
            Proof::Token(tokens) => tokens.keep_fresh(),
            Proof::Password { .. } => Ok(()),
        }
    }

    pub(super) fn begin(&self) -> Result<(Attempt, String)> {
        Ok(match (&self.proof, self.mechanism) {
            (Proof::Token(tokens), _) => (Attempt::Token { is_refused: false }, tokens.first_message()?),
            (Proof::Password { user, password }, Mechanism::Scram(mechanism)) => {
                let (client, first) = scram::Client::begin(mechanism, user, password, scram::new_nonce());
                (Attempt::Scram(client), first)
            }
            (Proof::Password { user, password }, _) => (Attempt::Plain, format!("\0{user}\0{password}")),
        })
    }
}

impl Attempt {
    /// The next message, or `None` once the login has succeeded.
    pub fn answer(&mut self, reply: &[u8]) -> Result<Option<String>> {
        match self {
            Self::Scram(client) => client.answer(str::from_utf8(reply).context("the server's challenge is not text")?),
            Self::Token { is_refused: true } => bail!("the token was refused"),
            Self::Token { is_refused } if !reply.is_empty() => {
                *is_refused = true;
                Ok(Some("\x01".into()))
            }
            Self::Plain | Self::Token { .. } => {
                ensure!(reply.is_empty(), "the server's answer is malformed");
                Ok(None)
            }
        }
    }
}
