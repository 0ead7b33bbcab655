//! Who a connection is: the TLS handshake, then SASL, and SASL again before a session ends. It travels with the
//! connection. Until it is complete, frames are small, time is short, and only ApiVersions is served besides.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use tracing::debug;

use super::{Channel, LOG};
use crate::api::{ANONYMOUS, Call, Fatal, sasl};
use crate::env::{Clock, Env, Stream, timeout};
use crate::metadata::Image;
use crate::net::Socket;
use crate::protocol::output::Output;
use crate::security::Authenticator;
use crate::security::sasl::{Refusal, Reply, Session};
use crate::security::scram::local_decoy;

#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("the TLS handshake failed: {0}")]
    Tls(io::Error),
    #[error("{0}")]
    Certificate(anyhow::Error),
    #[error("authentication failed: {0}")]
    Sasl(#[from] Refusal),
    #[error("it sent a request before SASL authentication; check its security.protocol")]
    Unauthenticated,
    #[error("it did not authenticate within connection.authentication.timeout.ms")]
    TooSlow,
    #[error("its SASL session has ended, and it did not authenticate again")]
    Expired,
}

/// A connection, as far as authentication needs one.
pub trait Authenticating<E: Env> {
    type Error: From<Denial> + From<Fatal> + From<io::Error>;

    fn channel(&mut self) -> &mut Channel<Socket<E::Stream>>;

    async fn next_frame(&mut self) -> Result<Bytes, Self::Error>;

    async fn api_versions(&mut self, call: Call) -> Result<Output, Self::Error>;

    fn users(&self) -> Users;
}

/// Where SCRAM credentials are looked up.
pub struct Users {
    pub image: Image,
    /// Controllers must log in to each other before they can store anything.
    pub takes_unstored_seeds: bool,
}

pub struct Authentication {
    authenticator: Arc<Authenticator>,
    awaits_tls: bool,
    certified: Option<String>,
    sasl: Option<Session>,
}

impl Authentication {
    pub fn new(authenticator: Arc<Authenticator>) -> Self {
        Self {
            awaits_tls: authenticator.tls.is_some(),
            certified: None,
            sasl: authenticator.sasl.clone().map(Session::new),
            authenticator,
        }
    }

    pub fn is_complete(&self) -> bool {
        !self.awaits_tls && self.sasl.as_ref().is_none_or(|session| session.user().is_some())
    }

    /// Without "User:". As in Kafka, SASL names the user even if a certificate was shown.
    pub fn user(&self) -> Arc<str> {
        self.sasl.as_ref().map_or(self.certified.as_deref(), Session::user).unwrap_or(ANONYMOUS).into()
    }

    /// Looks at each frame of an authenticated connection, and says whether it belongs to `renew`.
    pub fn is_renewal(&self, frame: &[u8], clock: &impl Clock) -> Result<bool, Denial> {
        match self.sasl.as_ref().and_then(Session::ends_ms) {
            Some(_) if is_for(ApiKey::SaslHandshake, frame) => Ok(true),
            Some(end) if clock.wall_ms() >= end => Err(Denial::Expired),
            _ => Ok(false),
        }
    }

    async fn shake_hands(
        &mut self,
        env: &impl Env,
        socket: &mut Socket<impl Stream>,
    ) -> io::Result<Result<(), Denial>> {
        let Some(acceptor) = self.authenticator.tls.as_ref().filter(|_| self.awaits_tls) else { return Ok(Ok(())) };
        match socket.secure(env, acceptor.accept()?).await {
            Ok(session) if self.sasl.is_none() => match acceptor.user(session) {
                Ok(user) => self.certified = user,
                Err(error) => return Ok(Err(Denial::Certificate(error))),
            },
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::InvalidData => return Ok(Err(Denial::Tls(error))),
            // Health checks connect and close, which is no news.
            Err(error) => return Err(error),
        }
        self.awaits_tls = false;
        Ok(Ok(()))
    }

    fn session(&mut self) -> &mut Session {
        self.sasl.as_mut().expect("only a listener with SASL has an exchange")
    }

    async fn answer(&mut self, env: &impl Env, message: Bytes, users: Users) -> Result<Reply, Refusal> {
        let (authenticator, now_ms) = (self.authenticator.clone(), env.wall_ms());
        let enabled = authenticator.sasl.clone().expect("only a listener with SASL has an exchange");
        // If this is dropped half-way, what is left behind has proved nothing.
        let mut session = std::mem::replace(self.session(), Session::new(enabled));
        let is_slow = session.is_next_slow();
        let work = move || {
            let look_up = |user: &str, mechanism| {
                let is_unstored = users.takes_unstored_seeds && !users.image.was_seeded(user);
                // It is made for a real user too, or the time taken would tell.
                let decoy = users.image.decoy(user, mechanism).unwrap_or_else(|| local_decoy(user, mechanism));
                users
                    .image
                    .credential(user, mechanism)
                    .or_else(|| authenticator.seeds.credential(user, mechanism).filter(|_| is_unstored))
                    .unwrap_or(decoy)
            };
            (session.answer(&message, now_ms, look_up), session)
        };
        let (outcome, session) = env.offload_if(is_slow, work).await;
        self.sasl = Some(session);
        outcome
    }
}

fn is_for(api: ApiKey, frame: &[u8]) -> bool {
    frame.starts_with(&(api as i16).to_be_bytes())
}

/// Returns at once for a connection that has passed already, or has nothing to pass.
pub async fn admit<E: Env, C: Authenticating<E>>(env: &E, connection: &mut C) -> Result<(), C::Error> {
    if connection.channel().authentication.is_complete() {
        Ok(())
    } else {
        Box::pin(authenticate(env, connection, None)).await
    }
}

/// `handshake` is the frame for which `is_renewal` held. All earlier answers must have been sent.
pub async fn renew<E: Env, C: Authenticating<E>>(
    env: &E,
    connection: &mut C,
    handshake: Bytes,
) -> Result<(), C::Error> {
    Box::pin(authenticate(env, connection, Some(handshake))).await
}

async fn authenticate<E: Env, C: Authenticating<E>>(
    env: &E,
    connection: &mut C,
    first: Option<Bytes>,
) -> Result<(), C::Error> {
    let Channel { authentication, frames, .. } = connection.channel();
    let authenticator = authentication.authenticator.clone();
    let usual_limit = frames.lower_limit(authenticator.max_request_bytes);
    let phases = async {
        let Channel { authentication, socket, .. } = connection.channel();
        authentication.shake_hands(env, socket).await??;
        if authenticator.sasl.is_some() { exchange(env, connection, first).await } else { Ok(None) }
    };
    if let Some((refusal, answer)) = timeout(env, authenticator.time_limit, phases).await.ok_or(Denial::TooSlow)?? {
        env.sleep(authenticator.failure_delay).await;
        timeout(env, authenticator.time_limit, connection.channel().socket.send(answer)).await;
        return Err(Denial::Sasl(refusal).into());
    }
    let Channel { authentication, frames, .. } = connection.channel();
    frames.raise_limit(usual_limit);
    debug!(target: LOG, "user {:?} has authenticated on listener {}", authentication.user(), authenticator.listener);
    Ok(())
}

/// Runs SASL to its end. A refusal comes with its answer, which has not been sent.
async fn exchange<E: Env, C: Authenticating<E>>(
    env: &E,
    connection: &mut C,
    mut first: Option<Bytes>,
) -> Result<Option<(Refusal, Output)>, C::Error> {
    let mut has_bare_messages = false;
    loop {
        let frame = match first.take() {
            Some(frame) => frame,
            None => connection.next_frame().await?,
        };
        let (users, authentication) = (connection.users(), &mut connection.channel().authentication);
        // The frame is looked at before it is parsed, so that no other API's parser is open to strangers.
        let (out, refusal) = if has_bare_messages {
            match authentication.answer(env, frame, users).await {
                Ok(reply) => (Output::of_frame(vec![reply.bytes.into()]).expect("a reply is short"), None),
                Err(refusal) => (Output::default(), Some(refusal)),
            }
        } else if is_for(ApiKey::SaslAuthenticate, &frame) {
            let call = Call::parse(frame)?;
            let outcome = authentication.answer(env, sasl::message(&call)?, users).await;
            let refusal = outcome.as_ref().err().copied();
            (sasl::answer(&call, outcome)?, refusal)
        } else if is_for(ApiKey::SaslHandshake, &frame) {
            let call = Call::parse(frame)?;
            has_bare_messages = sasl::has_bare_messages(&call);
            sasl::shake_hands(&call, Some(authentication.session()))?
        } else if is_for(ApiKey::ApiVersions, &frame) && authentication.session().is_new() {
            (connection.api_versions(Call::parse(frame)?).await?, None)
        } else {
            return Err(Denial::Unauthenticated.into());
        };
        if let Some(refusal) = refusal {
            return Ok(Some((refusal, out)));
        }
        let Channel { authentication, socket, frames, .. } = connection.channel();
        frames.detach();
        socket.send(out).await?;
        if authentication.is_complete() {
            return Ok(None);
        }
        env.yield_now().await;
    }
}
