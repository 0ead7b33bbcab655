//! The mechanisms of one listener, each with what it checks clients against.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::{Mechanism, plain};
use crate::config::Scope;
use crate::security::oauth::Validator;
use crate::security::scram;

pub struct Enabled(pub(super) Vec<Arc<Method>>);

pub(super) struct Method {
    pub mechanism: Mechanism,
    pub checker: Checker,
    pub max_session_ms: Option<i64>,
}

pub(super) enum Checker {
    Plain(plain::Users),
    Scram(scram::Mechanism),
    OAuthBearer(Validator),
}

impl Enabled {
    /// Takes each mechanism's name with its settings.
    pub fn load(mechanisms: &[(String, Scope)]) -> Result<Self> {
        ensure!(!mechanisms.is_empty(), "sasl.enabled.mechanisms is empty");
        let method = |(name, settings): &(String, Scope)| {
            let mechanism = Mechanism::parse(name).context("sasl.enabled.mechanisms")?;
            let checker = Checker::load(mechanism, settings).context(mechanism.name())?;
            let max_session_ms = Some(settings.get("connections.max.reauth.ms")).filter(|&ms| ms > 0);
            Ok(Arc::new(Method { mechanism, checker, max_session_ms }))
        };
        mechanisms.iter().map(method).collect::<Result<_>>().map(Self)
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|method| method.mechanism.name())
    }

    /// Fetches the keys that sign tokens, and starts a thread that does so from now on.
    pub fn keep_fresh(&self) -> std::io::Result<()> {
        self.0.iter().try_for_each(|method| match &method.checker {
            Checker::OAuthBearer(validator) => validator.keys.keep_fresh(),
            _ => Ok(()),
        })
    }
}

impl Checker {
    fn load(mechanism: Mechanism, settings: &Scope) -> Result<Self> {
        let jaas = mechanism.jaas(settings)?;
        Ok(match mechanism {
            Mechanism::Plain => Self::Plain(plain::Users::new(&jaas).context(
                "it has no users: give user_NAME=\"PASSWORD\" options in listener.name.NAME.plain.sasl.jaas.config",
            )?),
            Mechanism::Scram(mechanism) => Self::Scram(mechanism),
            Mechanism::OAuthBearer => Self::OAuthBearer(Validator::load(settings, &jaas)?),
        })
    }
}
