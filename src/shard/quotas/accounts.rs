//! What each pair of a user and a client id has used on this shard.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::buckets::Resolved;
use crate::env::Env;
use crate::protocol::operator::ClientUsage;
use crate::shard::Shard;
use crate::shard::mailbox::{Message, ReplyTo};

/// Beyond those that open connections have.
const MAX_IDLE_ACCOUNTS: usize = 2000;
/// A longer client id counts as its beginning.
pub const MAX_NAME_BYTES: usize = 255;

/// The user, and the client id.
type Names = (Arc<str>, Arc<str>);

#[derive(Default)]
pub struct Account {
    pub(super) user: Arc<str>,
    pub client_id: Arc<str>,
    pub requests: Cell<u64>,
    pub bytes_in: Cell<u64>,
    pub bytes_out: Cell<u64>,
    pub throttled: Cell<Duration>,
    pub(super) quotas: RefCell<Resolved>,
}

#[derive(Default)]
pub struct Accounts {
    by_name: RefCell<BTreeMap<Names, Rc<Account>>>,
    sweeps_at_len: Cell<usize>,
}

impl Accounts {
    pub fn get(&self, user: &Arc<str>, client_id: &str) -> Rc<Account> {
        let mut all = self.by_name.borrow_mut();
        if all.len() > self.sweeps_at_len.get() + MAX_IDLE_ACCOUNTS {
            all.retain(|_, account| Rc::strong_count(account) > 1);
            self.sweeps_at_len.set(all.len());
        }
        let new = |(user, client_id): &Names| {
            Rc::new(Account { user: user.clone(), client_id: client_id.clone(), ..Account::default() })
        };
        all.entry((user.clone(), client_id.into())).or_insert_with_key(new).clone()
    }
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
