//! Rates that hold for the whole broker, though no two shards share a counter. The last shard keeps the true balances.
//!
//! Throttled copying asks it before each portion. Clients must not wait for that, so each shard charges them to a tab of
//! its own, and settles the tabs that were used a few times in each quota window.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::Shard;
use super::mailbox::{Message, ReplyTo};
use crate::env::{Env, Priority, Signal};
use crate::metadata::{QuotaEntity, QuotaKind, Scope};
use crate::types::ShardId;

const SETTLE_INTERVAL: Duration = Duration::from_millis(20);
/// A wait is cut into pieces of this length, so that a raised throttle soon takes effect.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
const COPY_BURST: Duration = Duration::from_millis(200);
const PORTIONS_PER_SECOND: u64 = 10;
const MAX_TABS: usize = 50_000;
/// No client is told to wait longer. Its debt stays.
const LONGEST_THROTTLE: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug)]
pub enum Throttle {
    Leader,
    Follower,
    Directory,
}

pub fn portion_at(rate: u64) -> u32 {
    (rate / PORTIONS_PER_SECOND).clamp(1, 1 << 20) as u32
}

/// What may still be spent. Below zero, it is a debt.
#[derive(Clone, Copy, Default)]
struct Balance {
    amount: f64,
    at: Duration,
}

impl Balance {
    fn refilled(self, rate: f64, most: Duration, now: Duration) -> Self {
        let amount = self.amount + rate * now.saturating_sub(self.at).as_secs_f64();
        Self { amount: amount.min(rate * most.as_secs_f64()), at: now }
    }

    fn wait(self, rate: f64) -> Duration {
        Duration::try_from_secs_f64((-self.amount / rate).max(0.0))
            .map_or(LONGEST_THROTTLE, |wait| wait.min(LONGEST_THROTTLE))
    }
}

pub type Meter = (QuotaKind, QuotaEntity);

pub struct Tab {
    meter: Meter,
    /// For each second: bytes, or seconds of a reactor's time.
    rate: Cell<f64>,
    balance: Cell<Balance>,
    unsettled: Cell<f64>,
}

impl Tab {
    pub fn rate(&self) -> f64 {
        self.rate.get()
    }
}

pub struct Spending {
    meter: Meter,
    rate: f64,
    amount: f64,
}

#[derive(Default)]
pub struct Meters {
    throttles: [Cell<Balance>; 3],
    pub copied_bytes: [Cell<u64>; 3],
    tabs: RefCell<BTreeMap<Meter, Rc<Tab>>>,
    sweeps_at: Cell<Duration>,
    used: RefCell<Vec<Rc<Tab>>>,
    has_use: Signal,
}

/// For the keeper, which takes the bytes only if there is no debt, and otherwise says how long that will last.
struct Draw {
    throttle: Throttle,
    rate: u64,
    bytes: usize,
}

impl Message for Draw {
    type Reply = Duration;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        let Self { throttle, rate, bytes } = self;
        let (slot, rate) = (&shard.meters.throttles[throttle as usize], rate as f64);
        let mut balance = slot.get().refilled(rate, COPY_BURST, shard.env.now());
        let wait = if rate > 0.0 { balance.wait(rate) } else { LONGEST_SLEEP };
        balance.amount -= if wait.is_zero() { bytes as f64 } else { 0.0 };
        slot.set(balance);
        shard.reply(to, wait);
    }
}

/// For the keeper, which gives the balance of each.
struct Settle(Vec<Spending>);

impl Message for Settle {
    type Reply = Vec<f64>;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        let settle = |Spending { meter, rate, amount }| {
            let tab = shard.tab(meter, rate);
            shard.charge(&tab, amount);
            tab.balance.get().amount
        };
        shard.reply(to, self.0.into_iter().map(settle).collect());
    }
}

impl<E: Env> Shard<E> {
    fn keeper(&self) -> ShardId {
        ShardId(self.shard_count() as u16 - 1)
    }

    /// Returns once `bytes` may be copied, or `rate` gives none.
    pub(super) async fn draw_from(self: &Rc<Self>, throttle: Throttle, bytes: usize, rate: impl Fn() -> Option<u64>) {
        while let Some(rate) = rate() {
            let wait = self.ask(self.keeper(), Draw { throttle, rate, bytes }).await;
            if wait.is_zero() {
                return self.meters.copied_bytes[throttle as usize].update(|total| total + bytes as u64);
            }
            self.env.sleep(wait.min(LONGEST_SLEEP)).await;
        }
    }

    fn savings_time(&self) -> Duration {
        self.config.quota_window.saturating_mul(self.config.quota_windows)
    }

    pub(super) fn tab(&self, mut meter: Meter, rate: f64) -> Rc<Tab> {
        let (mut tabs, now) = (self.meters.tabs.borrow_mut(), self.env.now());
        if tabs.len() >= MAX_TABS / 2 && now >= self.meters.sweeps_at.get() {
            self.meters.sweeps_at.set(now + self.config.quota_window);
            let owes = |tab: &Tab| tab.balance.get().refilled(tab.rate(), Duration::ZERO, now).amount < 0.0;
            tabs.retain(|_, tab| Rc::strong_count(tab) > 1 || owes(tab));
        }
        // Making up names must not be a way around a quota, so those past the limit share one.
        if tabs.len() >= MAX_TABS && !tabs.contains_key(&meter) {
            meter.1 = QuotaEntity { user: Scope::Default, client: Scope::Default };
        }
        let tab = tabs.entry(meter).or_insert_with_key(|meter| {
            let balance = Cell::new(Balance { amount: rate * self.config.quota_window.as_secs_f64(), at: now });
            Rc::new(Tab { meter: meter.clone(), rate: Cell::new(rate), balance, unsettled: Cell::default() })
        });
        tab.rate.set(rate);
        tab.clone()
    }

    /// Gives the time until the tab is out of debt.
    pub fn charge(&self, tab: &Rc<Tab>, amount: f64) -> Duration {
        let mut balance = tab.balance.get().refilled(tab.rate(), self.savings_time(), self.env.now());
        balance.amount -= amount;
        tab.balance.set(balance);
        if self.id != self.keeper() && amount > 0.0 && tab.unsettled.replace(tab.unsettled.get() + amount) == 0.0 {
            self.meters.used.borrow_mut().push(tab.clone());
            self.meters.has_use.notify();
        }
        balance.wait(tab.rate())
    }

    pub(super) fn start_settling(self: &Rc<Self>) {
        let shard = self.clone();
        self.env.spawn(Priority::Data, async move {
            let Meters { used, has_use, .. } = &shard.meters;
            loop {
                has_use.until(|| !used.borrow().is_empty()).await;
                let tabs = used.take();
                let spending = |tab: &Rc<Tab>| Spending {
                    meter: tab.meter.clone(),
                    rate: tab.rate(),
                    amount: tab.unsettled.take(),
                };
                let balances = shard.ask(shard.keeper(), Settle(tabs.iter().map(spending).collect())).await;
                for (tab, amount) in tabs.iter().zip(balances) {
                    tab.balance.set(Balance { amount: amount - tab.unsettled.get(), at: shard.env.now() });
                }
                shard.env.sleep(SETTLE_INTERVAL).await;
            }
        });
    }
}
