//! From a host to a connection: looks its name up, and tries each of its addresses.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::rc::Rc;
use std::time::Duration;

use indexmap::IndexSet;

use super::pool::{Pool, Purpose};
use super::{Runtime, Tcp};
use crate::env::{Env, Priority, Promise, first_success};
use crate::net::Socket;

/// A name takes one thread at most, so only that many slow names together delay another.
const LOOKUPS: Purpose = Purpose { name: "resolver", max_threads: 128, max_calls: 1024, niceness: 0 };
/// An address has this long to itself before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(100);
const MAX_REMEMBERED_ADDRESSES: usize = 1024;

type Lookup = Promise<Result<Vec<SocketAddr>, String>>;

pub struct Resolver {
    threads: Pool,
    /// Those that have not ended. Their names are nodes', from the settings and the metadata.
    lookups: RefCell<HashMap<String, Rc<Lookup>>>,
    /// Addresses that took a connection which then came to nothing, the latest last. They are tried in that order.
    fruitless: RefCell<IndexSet<SocketAddr>>,
}

impl Resolver {
    pub fn new() -> Rc<Self> {
        Rc::new(Self { threads: Pool::new(LOOKUPS), lookups: RefCell::default(), fruitless: RefCell::default() })
    }
}

/// Dropped before it has succeeded, it makes the next connection to that name begin with another address. One that
/// takes connections may be a frozen node's, or a stale one that another node has now.
pub struct Attempt {
    resolver: Rc<Resolver>,
    address: SocketAddr,
    has_succeeded: bool,
}

impl Attempt {
    pub fn succeed(mut self) {
        self.has_succeeded = true;
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let mut fruitless = self.resolver.fruitless.borrow_mut();
        fruitless.shift_remove(&self.address);
        if !self.has_succeeded {
            if fruitless.len() == MAX_REMEMBERED_ADDRESSES {
                fruitless.shift_remove_index(0);
            }
            fruitless.insert(self.address);
        }
    }
}

impl Runtime {
    pub(super) async fn open_socket(&self, host: &str, port: u16) -> io::Result<(Socket<Tcp>, Attempt)> {
        let mut addresses = match host.parse::<IpAddr>() {
            Ok(ip) => vec![SocketAddr::new(ip, port)],
            Err(_) => self.look_up(host).wait().await.clone().map_err(io::Error::other)?,
        };
        let resolver = self.0.resolver.clone();
        addresses.iter_mut().for_each(|address| address.set_port(port));
        // A listener binds a name's IPv4 address, if it has one.
        addresses.sort_by_key(|address| (address.is_ipv6(), resolver.fruitless.borrow().get_index_of(address)));
        let attempts = addresses.into_iter().map(|it| async move { Tcp::connect(it).await.map(|socket| (socket, it)) });
        let (socket, address) = first_success(self, HEAD_START, attempts).await.map_err(most_telling)?;
        Ok((Socket::new(socket), Attempt { resolver, address, has_succeeded: false }))
    }

    /// A look-up cannot be cancelled, so callers that give up and try again join the one that is under way.
    fn look_up(&self, host: &str) -> Rc<Lookup> {
        let mut lookups = self.0.resolver.lookups.borrow_mut();
        if let Some(lookup) = lookups.get(host) {
            return lookup.clone();
        }
        let (resolver, host, lookup) = (self.0.resolver.clone(), host.to_owned(), Rc::<Lookup>::default());
        lookups.insert(host.clone(), lookup.clone());
        let (name, promised) = ((host.clone(), 0), lookup.clone());
        self.spawn(Priority::Control, async move {
            let found = resolver.threads.run(move || name.to_socket_addrs().map(Vec::from_iter)).await;
            resolver.lookups.borrow_mut().remove(&host);
            promised.keep(found.map_err(|error| error.to_string()));
        });
        lookup
    }
}

/// Callers take a refusal for proof that the node is dead, so it counts only if no address leaves a doubt. One that
/// this machine has no way to, such as IPv6 where that is off, leaves none.
fn most_telling(errors: Vec<io::Error>) -> io::Error {
    let weight = |error: &io::Error| match error.kind() {
        _ if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => 0,
        ErrorKind::AddrNotAvailable | ErrorKind::NetworkUnreachable => 0,
        ErrorKind::ConnectionRefused => 1,
        _ => 2,
    };
    errors.into_iter().max_by_key(weight).unwrap_or_else(|| ErrorKind::AddrNotAvailable.into())
}

#[cfg(test)]
mod tests {
    use ErrorKind::*;

    use super::*;

    #[test]
    fn a_name_refuses_only_if_every_address_in_reach_does() {
        let verdict = |kinds: &[ErrorKind]| most_telling(kinds.iter().map(|&kind| kind.into()).collect()).kind();
        assert_eq!(verdict(&[ConnectionRefused, NetworkUnreachable]), ConnectionRefused);
        assert_eq!(verdict(&[HostUnreachable, ConnectionRefused]), HostUnreachable);
        assert_eq!(verdict(&[]), AddrNotAvailable);
    }
}
