//! What each pair of a user and a client id has used on this shard, and the quotas that apply to it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::Shard;
use super::mailbox::{Message, ReplyTo};
use super::meters::Tab;
use crate::env::Env;
use crate::metadata::QuotaKind;
use crate::protocol::operator::ClientUsage;

/// Beyond those that open connections have.
const MAX_IDLE_ACCOUNTS: usize = 2000;
/// A longer client id counts as its beginning.
pub const MAX_NAME_BYTES: usize = 255;

/// The user, and the client id.
type Names = (Arc<str>, Arc<str>);

#[derive(Default)]
pub struct Account {
    user: Arc<str>,
    pub client_id: Arc<str>,
    pub requests: Cell<u64>,
    pub bytes_in: Cell<u64>,
    pub bytes_out: Cell<u64>,
    pub throttled: Cell<Duration>,
    /// The count of views when `tabs` were looked up.
    looked_up: Cell<Option<u64>>,
    tabs: RefCell<[Option<Rc<Tab>>; QuotaKind::ALL.len()]>,
}

#[derive(Default)]
pub struct Accounts {
    by_name: RefCell<BTreeMap<Names, Rc<Account>>>,
    sweeps_at_len: Cell<usize>,
}

pub struct ListClients;

impl Message for ListClients {
    type Reply = Vec<ClientUsage>;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        let usage = |account: &Rc<Account>| ClientUsage {
            user: account.user.to_string(),
            client_id: account.client_id.to_string(),
            connections: Rc::strong_count(account) as u32 - 1,
            requests: account.requests.get(),
            bytes_in: account.bytes_in.get(),
            bytes_out: account.bytes_out.get(),
            throttled_ms: account.throttled.get().as_millis() as u64,
        };
        shard.reply(to, shard.accounts.by_name.borrow().values().map(usage).collect());
    }
}

impl<E: Env> Shard<E> {
    pub fn account(&self, user: &Arc<str>, client_id: &str) -> Rc<Account> {
        let mut all = self.accounts.by_name.borrow_mut();
        if all.len() > self.accounts.sweeps_at_len.get() + MAX_IDLE_ACCOUNTS {
            all.retain(|_, account| Rc::strong_count(account) > 1);
            self.accounts.sweeps_at_len.set(all.len());
        }
        let new = |(user, client_id): &Names| {
            Rc::new(Account { user: user.clone(), client_id: client_id.clone(), ..Account::default() })
        };
        all.entry((user.clone(), client_id.into())).or_insert_with_key(new).clone()
    }

    /// `None` if no quota of this kind applies.
    pub fn tab_of(&self, account: &Account, kind: QuotaKind) -> Option<Rc<Tab>> {
        let views = Some(self.views_shown.get());
        if account.looked_up.replace(views) != views {
            let image = &self.view().image;
            account.tabs.replace(QuotaKind::ALL.map(|kind| {
                let (limit, entity) = image.quota_of(kind, &account.user, &account.client_id)?;
                Some(self.tab((kind, entity), if kind == QuotaKind::RequestTime { limit / 100.0 } else { limit }))
            }));
        }
        account.tabs.borrow()[kind as usize].clone()
    }
}
