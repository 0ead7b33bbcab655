//! What the broker must know of a request, and the way from a call to its handler.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Message, Request, StrBytes};

use super::answer::Answer;
use super::usage::Served;
use super::{Access, Api, Call, Caller, Fatal, SERVED, dispatch, dispatch_as_controller};
use crate::controller::Rejection;
use crate::controller::service::Service;
use crate::env::Env;
use crate::protocol::guard::Shape;
use crate::protocol::output::Output;
use crate::security::acl::{Operation, Resource};
use crate::security::audit::RequestKind;

/// Implemented for the request's type, in its own file. A line in `handlers!` registers it.
pub trait Handler: Request<Response: Answer + Default> {
    const VERSIONS: RangeInclusive<i16>;
    /// Of every version that kafka-protocol knows. The guard checks a request against it before anything decodes it.
    const SHAPE: Shape;
    const RULE: Rule;
    /// Given if controller listeners serve it too, with `serve_as_controller`.
    const CONTROLLER_RULE: Option<Rule> = None;
    /// The answer may wait for records or for other clients, and is not slow for that.
    const MAY_WAIT: bool = false;
    /// A few bytes of it can ask for megabytes that the shards hold, so only a few are served at once.
    const COLLECTS: bool = false;
    /// `Call::client_id` is read from the header.
    const USES_CLIENT_ID: bool = false;

    async fn serve<E: Env>(api: &Api<E>, call: Call, caller: &Caller, access: &Access) -> Result<Output, Fatal>;

    async fn serve_as_controller<E: Env>(_: &Service<E>, call: Call, _: &Access) -> Result<Output, Fatal> {
        Err(call.not_served())
    }

    /// The response that refuses the request as a whole. A rule on the cluster needs one.
    fn refusal(call: &Call, code: i16, message: Option<StrBytes>) -> Result<Self::Response, Fatal> {
        Self::Response::of_error(code, message).ok_or(call.not_served())
    }
}

/// Who may send a request.
#[derive(Clone, Copy)]
pub enum Rule {
    /// Anyone who has authenticated.
    Open,
    /// Checked before the handler runs.
    Cluster(Operation),
    /// As `Cluster`, but the second right also does.
    ClusterEither(Operation, Operation),
    /// The handler checks each resource that the request names, or that its answer would.
    EachResource,
}

impl Rule {
    pub(super) fn check(self, access: &Access) -> Result<(), Rejection> {
        match self {
            Self::Open | Self::EachResource => Ok(()),
            Self::ClusterEither(_, other) if access.may(other, Resource::Cluster) => Ok(()),
            Self::Cluster(needed) | Self::ClusterEither(needed, _) => access.require(needed, Resource::Cluster),
        }
    }
}

/// A handler's constants, for code that knows only a request's key.
pub struct Spec {
    pub key: i16,
    pub versions: RangeInclusive<i16>,
    /// The newest version that kafka-protocol knows. A request in a newer one must have the same fields, and its
    /// handler writes whatever the response adds.
    pub newest_layout: i16,
    pub shape: Shape,
    pub is_for_controllers: bool,
    pub may_wait: bool,
    pub collects: bool,
    pub uses_client_id: bool,
}

impl Spec {
    pub(super) const fn of<H: Handler>() -> Self {
        Self {
            key: H::KEY,
            versions: <H as Handler>::VERSIONS,
            newest_layout: <H as Message>::VERSIONS.max,
            shape: H::SHAPE,
            is_for_controllers: H::CONTROLLER_RULE.is_some(),
            may_wait: H::MAY_WAIT,
            collects: H::COLLECTS,
            uses_client_id: H::USES_CLIENT_ID,
        }
    }

    pub fn find(key: i16) -> Option<&'static Self> {
        SERVED.iter().find(|spec| spec.key == key)
    }

    pub fn api(&self) -> ApiKey {
        self.key.try_into().expect("kafka-protocol knows the keys of its own requests")
    }
}

/// Derives all that depends on the set of served requests.
macro_rules! handlers {
    ($($request:ident,)+) => {
        static SERVED: &[Spec] = &[$(Spec::of::<$request>()),+];

        async fn dispatch<E: Env>(api: &Api<E>, call: Call, caller: &Caller, access: &Access) -> Result<Output, Fatal> {
            match call.api as i16 {
                $(<$request>::KEY => match <$request>::RULE.check(access) {
                    Ok(()) => <$request>::serve(api, call, caller, access).await,
                    Err(why) => call.refuse::<$request>(why),
                })+
                _ => Err(call.not_served()),
            }
        }

        async fn dispatch_as_controller<E: Env>(at: &Service<E>, call: Call, access: &Access) -> Result<Output, Fatal> {
            match call.api as i16 {
                $(<$request>::KEY => match <$request>::CONTROLLER_RULE.ok_or(call.not_served())?.check(access) {
                    Ok(()) => <$request>::serve_as_controller(at, call, access).await,
                    Err(why) => call.refuse::<$request>(why),
                })+
                _ => Err(call.not_served()),
            }
        }

        /// One of each served request, in each version that kafka-protocol knows.
        #[cfg(any(test, fuzzing))]
        pub fn samples(seed: u64) -> Vec<crate::protocol::guard::samples::Sample> {
            use crate::protocol::guard::samples::requests;
            [$(requests::<$request>(<$request>::SHAPE, seed)),+].into_iter().flatten().collect()
        }

        #[cfg(test)]
        macro_rules! for_each_handler {
            ($check:ident) => { $($check::<kafka_protocol::messages::$request>();)+ };
        }
    };
}
pub(super) use handlers;

impl<E: Env> Api<E> {
    /// Serves any request but Produce, alone on its connection.
    pub async fn serve(&self, call: Call, caller: &Caller) -> Result<Output, Fatal> {
        let (api, received) = (call.api, call.received);
        // A fetch says for itself how long it may wait, and a join is as slow as the group's slowest member.
        caller.expected_wait.set(if call.may_wait() { Duration::MAX } else { Duration::ZERO });
        let _turn = if call.spec.collects { Some(self.responses.turn_to_collect().await) } else { None };
        let access = caller.access(&self.shard.view(), RequestKind::Request(api));
        let out = dispatch(self, call, caller, &access).await?;
        self.shard.env.now();
        self.note_served(caller, Served { api, received, bytes: out.len(), error: out.error, milestones: None });
        Ok(out)
    }
}

/// A controller listener answers a few requests, for tools that look at the quorum.
pub async fn serve_as_controller<E: Env>(
    controller: &Service<E>,
    call: Call,
    user: &str,
    peer: IpAddr,
) -> Result<Output, Fatal> {
    let access = Access::new(&controller.config, &controller.quorum.image(), user, peer);
    access.request_kind.set(RequestKind::Request(call.api));
    dispatch_as_controller(controller, call, &access).await
}
