//! Who is at the other end of a connection, and what their quotas make of each request.
//!
//! A client over its quota is answered at once and told how long to wait. Its connection is then muted for that long.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;

use super::fetch::{PoolUser, Subscription};
use super::metadata_rate::MetadataRate;
use super::{Access, Api, Call, Fatal};
use crate::env::Env;
use crate::metadata::QuotaKind;
use crate::protocol::guard;
use crate::security::audit::RequestKind;
use crate::shard::{Account, MAX_NAME_BYTES, View};

pub const ANONYMOUS: &str = "ANONYMOUS";

pub struct Caller {
    /// The one that the client came in by.
    pub listener: Arc<str>,
    pub peer: IpAddr,
    user: RefCell<Arc<str>>,
    /// Of the client id in its latest request.
    account: RefCell<Option<Rc<Account>>>,
    /// Under the ACLs of its latest request.
    access: RefCell<Option<Rc<Access>>>,
    muted_until: Cell<Option<Duration>>,
    /// How long the request that is being served has asked to wait.
    pub(super) expected_wait: Cell<Duration>,
    pub fetches: PoolUser,
    /// Of its latest fetch without a session.
    pub(super) subscription: Cell<Option<Subscription>>,
    pub(super) metadata_rate: MetadataRate,
}

impl Caller {
    pub fn new(listener: Arc<str>, peer: IpAddr, user: Arc<str>) -> Self {
        let (account, access, muted_until, expected_wait) = Default::default();
        Self {
            listener,
            fetches: PoolUser::default(),
            subscription: Cell::default(),
            metadata_rate: MetadataRate::default(),
            peer: peer.to_canonical(),
            user: RefCell::new(user),
            account,
            access,
            muted_until,
            expected_wait,
        }
    }

    /// Without "User:".
    pub fn user(&self) -> Arc<str> {
        self.user.borrow().clone()
    }

    pub fn authenticate(&self, user: Arc<str>) {
        self.user.replace(user);
        self.account.take();
        self.access.take();
    }

    /// The time before which no further request is read, if it has been told to wait.
    pub fn take_muted_until(&self) -> Option<Duration> {
        self.muted_until.take()
    }

    pub(super) fn access(&self, view: &View, request_kind: RequestKind) -> Rc<Access> {
        let mut access = self.access.borrow_mut();
        access.take_if(|access| !access.is_current(&view.image));
        let access = access
            .get_or_insert_with(|| Rc::new(Access::new(&view.config, &view.image, &self.user.borrow(), self.peer)));
        access.request_kind.set(request_kind);
        access.clone()
    }

    pub(super) fn mute_until(&self, time: Duration) {
        self.muted_until.set(self.muted_until.get().max(Some(time)));
    }

    pub(super) fn with_account<T>(&self, action: impl FnOnce(&Account) -> T) -> Option<T> {
        self.account.borrow().as_deref().map(action)
    }
}

impl<E: Env> Api<E> {
    /// Checks a request's shape, and charges it to its client.
    pub fn admit(&self, caller: &Caller, frame: Bytes) -> Result<Call, Fatal> {
        let client_id = guard::client_id(&frame).unwrap_or_default();
        let client_id = &client_id[..client_id.floor_char_boundary(MAX_NAME_BYTES)];
        if caller.with_account(|account| *account.client_id == *client_id) != Some(true) {
            caller.account.replace(Some(self.shard.accounts.get(&caller.user.borrow(), client_id)));
        }
        let len = frame.len();
        let mut call = Call::parse(frame)?;
        call.received = self.shard.env.now();
        self.usage.note_request(caller, call.api, len);
        call.throttle_ms = self.charge(caller, QuotaKind::RequestTime, 0.0);
        if call.api == ApiKey::Produce {
            call.throttle_ms = call.throttle_ms.max(self.charge(caller, QuotaKind::Produce, len as f64));
        }
        Ok(call)
    }

    /// Gives the milliseconds that the client must wait.
    pub(super) fn charge(&self, caller: &Caller, kind: QuotaKind, amount: f64) -> i32 {
        let Some(bucket) = caller.with_account(|account| self.shard.quotas.bucket_of(account, kind)).flatten() else {
            return 0;
        };
        // As in Kafka: this one also holds heartbeats and admin requests, which must get through now and then.
        let longest = if kind == QuotaKind::RequestTime { self.shard.config.quota_window } else { Duration::MAX };
        let wait = self.shard.quotas.charge(&bucket, amount).min(longest);
        if wait.as_millis() > 0 {
            let now = self.shard.env.now();
            let before = caller.muted_until.get().unwrap_or(now).max(now);
            caller.mute_until(now + wait);
            self.usage.note_throttle(caller, (now + wait).saturating_sub(before));
        }
        wait.as_millis() as i32
    }

    /// The most that one response should take of the client's quota, so that its wait stays short.
    pub(super) fn fetch_allowance(&self, caller: &Caller) -> usize {
        let bucket = caller.with_account(|account| self.shard.quotas.bucket_of(account, QuotaKind::Fetch)).flatten();
        bucket.map_or(usize::MAX, |bucket| (bucket.rate() * self.shard.config.quota_window.as_secs_f64()) as usize)
    }

    /// Charges the reactor's time in `work` to the client. The next request brings the wait.
    pub fn charge_time<T>(&self, caller: &Caller, work: impl FnOnce() -> T) -> T {
        let bucket =
            caller.with_account(|account| self.shard.quotas.bucket_of(account, QuotaKind::RequestTime)).flatten();
        let began = bucket.map(|bucket| (bucket, self.shard.env.now()));
        let result = work();
        if let Some((bucket, began)) = began {
            self.shard.quotas.charge(&bucket, (self.shard.env.now() - began).as_secs_f64());
        }
        result
    }
}
