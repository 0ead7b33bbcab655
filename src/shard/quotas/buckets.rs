//! Clients' quotas. A client must not wait for the keeper, so each shard charges a token bucket of its own, and settles
//! the buckets that were used a few times in each quota window.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::{Account, Balance, keeper};
use crate::config::BrokerConfig;
use crate::env::{Env, Signal};
use crate::metadata::{Image, QuotaEntity, QuotaKind, Scope};
use crate::shard::Shard;
use crate::shard::mailbox::{Message, ReplyTo};
use crate::types::ShardId;

const SETTLE_INTERVAL: Duration = Duration::from_millis(20);
const MAX_BUCKETS: usize = 50_000;

type Key = (QuotaKind, QuotaEntity);

pub struct Bucket {
    key: Key,
    /// For each second: bytes, or seconds of a reactor's time.
    rate: Cell<f64>,
    balance: Cell<Balance>,
    unsettled: Cell<f64>,
}

impl Bucket {
    pub fn rate(&self) -> f64 {
        self.rate.get()
    }
}

/// The buckets of an account, by kind, as they were last looked up.
#[derive(Default)]
pub(super) struct Resolved {
    image_version: Option<u64>,
    buckets: [Option<Rc<Bucket>>; QuotaKind::ALL.len()],
}

/// What a shard has charged to a bucket since it last settled.
struct Usage {
    key: Key,
    rate: f64,
    amount: f64,
}

/// For the keeper, which gives the balance of each.
struct Settle(Vec<Usage>);

impl Message for Settle {
    type Reply = Vec<f64>;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        let settle = |Usage { key, rate, amount }| {
            let bucket = shard.quotas.bucket(key, rate);
            shard.quotas.charge(&bucket, amount);
            bucket.balance.get().amount
        };
        shard.reply(to, self.0.into_iter().map(settle).collect());
    }
}

pub struct Quotas<E> {
    env: E,
    is_keeper: bool,
    window: Duration,
    burst: Duration,
    image: RefCell<Image>,
    image_version: Cell<u64>,
    buckets: RefCell<BTreeMap<Key, Rc<Bucket>>>,
    sweeps_at: Cell<Duration>,
    unsettled: RefCell<Vec<Rc<Bucket>>>,
    has_unsettled: Signal,
}

impl<E: Env> Quotas<E> {
    pub fn new(env: E, config: &BrokerConfig, image: Image, shard: ShardId, shard_count: usize) -> Self {
        Self {
            env,
            is_keeper: shard == keeper(shard_count),
            window: config.quota_window,
            burst: config.quota_window.saturating_mul(config.quota_windows),
            image: RefCell::new(image),
            image_version: Cell::new(0),
            buckets: RefCell::default(),
            sweeps_at: Cell::default(),
            unsettled: RefCell::default(),
            has_unsettled: Signal::default(),
        }
    }

    pub fn set_image(&self, image: Image) {
        self.image.replace(image);
        self.image_version.update(|version| version + 1);
    }

    /// `None` if no quota of this kind applies.
    pub fn bucket_of(&self, account: &Account, kind: QuotaKind) -> Option<Rc<Bucket>> {
        let (mut resolved, version) = (account.quotas.borrow_mut(), self.image_version.get());
        if resolved.image_version.replace(version) != Some(version) {
            resolved.buckets = QuotaKind::ALL.map(|kind| {
                let (limit, entity) = self.image.borrow().quota_of(kind, &account.user, &account.client_id)?;
                Some(self.bucket((kind, entity), if kind == QuotaKind::RequestTime { limit / 100.0 } else { limit }))
            });
        }
        resolved.buckets[kind as usize].clone()
    }

    /// Gives the time until the bucket is out of debt.
    pub fn charge(&self, bucket: &Rc<Bucket>, amount: f64) -> Duration {
        let mut balance = bucket.balance.get().refilled(bucket.rate(), self.burst, self.env.now());
        balance.amount -= amount;
        bucket.balance.set(balance);
        if !self.is_keeper && amount > 0.0 && bucket.unsettled.replace(bucket.unsettled.get() + amount) == 0.0 {
            self.unsettled.borrow_mut().push(bucket.clone());
            self.has_unsettled.notify();
        }
        balance.wait(bucket.rate())
    }

    pub async fn settle_forever(shard: Rc<Shard<E>>) {
        let Self { env, unsettled, has_unsettled, .. } = &shard.quotas;
        let usage = |it: &Rc<Bucket>| Usage { key: it.key.clone(), rate: it.rate(), amount: it.unsettled.take() };
        loop {
            has_unsettled.until(|| !unsettled.borrow().is_empty()).await;
            let buckets = unsettled.take();
            let balances = shard.ask(keeper(shard.shard_count()), Settle(buckets.iter().map(usage).collect())).await;
            for (bucket, amount) in buckets.iter().zip(balances) {
                bucket.balance.set(Balance { amount: amount - bucket.unsettled.get(), at: env.now() });
            }
            env.sleep(SETTLE_INTERVAL).await;
        }
    }

    fn bucket(&self, mut key: Key, rate: f64) -> Rc<Bucket> {
        let (mut buckets, now) = (self.buckets.borrow_mut(), self.env.now());
        if buckets.len() >= MAX_BUCKETS / 2 && now >= self.sweeps_at.get() {
            self.sweeps_at.set(now + self.window);
            let owes = |it: &Bucket| it.balance.get().refilled(it.rate(), Duration::ZERO, now).amount < 0.0;
            buckets.retain(|_, bucket| Rc::strong_count(bucket) > 1 || owes(bucket));
        }
        // Making up names must not be a way around a quota, so those past the limit share one.
        if buckets.len() >= MAX_BUCKETS && !buckets.contains_key(&key) {
            key.1 = QuotaEntity { user: Scope::Default, client: Scope::Default };
        }
        let bucket = buckets.entry(key).or_insert_with_key(|key| {
            let balance = Cell::new(Balance { amount: rate * self.window.as_secs_f64(), at: now });
            Rc::new(Bucket { key: key.clone(), rate: Cell::new(rate), balance, unsettled: Cell::default() })
        });
        bucket.rate.set(rate);
        bucket.clone()
    }
}
