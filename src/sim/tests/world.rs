//! Hosts and the network between them fail in the ways that the cluster's tests rely on.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future;

use crate::env::{Clock, Disk, Env, Link, Network, Priority, timeout};
use crate::sim::drive::Drive;
use crate::sim::network::Listener;
use crate::sim::stream::{LinkFault, SimLink};
use crate::sim::world::{Host, World};

const LONG: Duration = Duration::from_secs(10);

struct Pair {
    world: World,
    client: Rc<Host>,
    server: Rc<Host>,
    listener: Listener,
}

impl Pair {
    fn run<T>(seed: u64, script: impl AsyncFnOnce(&Self) -> T) -> T {
        let world = World::new(seed);
        let [client, server] = ["client", "server"].map(|name| world.add_host(name, Drive::with_dirs(&[])));
        client.start();
        let pair = Self { listener: server.start().listen(1), world, client, server };
        pair.world.run(script(&pair))
    }

    async fn link(&self) -> (SimLink, SimLink) {
        (self.dial().await.unwrap().unwrap(), self.listener.accept().await.into_link())
    }

    async fn dial(&self) -> Option<Result<SimLink, ErrorKind>> {
        let sim = self.client.sim().unwrap();
        self.soon(sim.connect("server", 1)).await.map(|link| link.map_err(|error| error.kind()))
    }

    async fn soon<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        timeout(&self.client.sim().unwrap(), LONG, work).await
    }

    /// All that arrives, and whether an error follows.
    async fn drain(&self, link: &SimLink) -> (Vec<u8>, bool) {
        let mut bytes = Vec::new();
        loop {
            match self.soon(link.receive()).await {
                Some(Ok(frame)) => bytes.extend(frame),
                end => return (bytes, end.is_some()),
            }
        }
    }
}

async fn send_each(link: &SimLink, bytes: &[u8]) {
    for &byte in bytes {
        link.send(vec![vec![byte].into()]).await.unwrap();
    }
}

#[test]
fn a_link_keeps_its_order_and_two_links_overtake_each_other() {
    let first_is_first = |seed| {
        Pair::run(seed, async |pair| {
            let ((one, one_end), (other, other_end)) = (pair.link().await, pair.link().await);
            send_each(&one, b"abcdefgh").await;
            send_each(&other, b"z").await;
            drop(one);
            let winner = future::or(one_end.receive(), other_end.receive()).await.unwrap();
            let (rest, is_closed) = pair.drain(&one_end).await;
            assert!(is_closed && rest.ends_with(b"bcdefgh"));
            winner == "a"
        })
    };
    assert_eq!((0..20).map(first_is_first).collect::<BTreeSet<_>>().len(), 2);
}

#[test]
fn a_dead_process_refuses_and_a_host_without_power_is_silent() {
    Pair::run(0, async |pair| {
        let (link, _end) = pair.link().await;
        pair.server.kill();
        assert!(pair.drain(&link).await.1);
        assert_eq!(pair.dial().await.unwrap().err(), Some(ErrorKind::ConnectionRefused));
    });
    Pair::run(0, async |pair| {
        let (link, _end) = pair.link().await;
        pair.server.cut_power();
        assert!(pair.dial().await.is_none());
        pair.server.start();
        assert!(!pair.drain(&link).await.1);
        send_each(&link, b"a").await;
        assert!(pair.drain(&link).await.1);
    });
}

#[test]
fn a_cut_holds_one_direction_until_it_heals() {
    Pair::run(0, async |pair| {
        let (link, end) = pair.link().await;
        pair.world.net.cut_one_way("client", "server");
        send_each(&link, b"ab").await;
        send_each(&end, b"c").await;
        assert_eq!((pair.drain(&end).await.0, pair.drain(&link).await.0), (vec![], b"c".to_vec()));
        assert!(pair.dial().await.is_none());
        pair.world.net.heal();
        assert_eq!(pair.drain(&end).await, (b"ab".to_vec(), false));
    });
}

#[test]
fn a_link_loses_only_a_suffix() {
    let outcomes = |fault| {
        let outcome = |seed| {
            Pair::run(seed, async |pair| {
                let (link, end) = pair.link().await;
                send_each(&link, b"ab").await;
                pair.world.net.harm_between("server", "client", fault);
                let (bytes, is_closed) = pair.drain(&end).await;
                String::from_utf8(bytes).unwrap() + if is_closed { "." } else { "" }
            })
        };
        Vec::from_iter((0..30).map(outcome).collect::<BTreeSet<_>>())
    };
    assert_eq!(outcomes(LinkFault::Reset), [".", "a.", "ab."]);
    assert_eq!(outcomes(LinkFault::Silence), [""]);
    assert_eq!(outcomes(LinkFault::Stall(LONG / 2)), ["ab"]);
}

#[test]
fn a_send_waits_while_the_window_is_full() {
    Pair::run(0, async |pair| {
        let (link, end) = pair.link().await;
        link.send(vec![vec![0; pair.world.net.window_bytes.get() - size_of::<i32>()].into()]).await.unwrap();
        let mut next = Box::pin(link.send(vec![Bytes::new()]));
        assert!(pair.soon(&mut next).await.is_none());
        end.receive().await.unwrap();
        assert!(pair.soon(next).await.is_some());
    });
}

#[test]
fn a_paused_process_runs_nothing_while_its_clock_goes_on() {
    Pair::run(0, async |pair| {
        let (sim, slept) = (pair.server.sim().unwrap(), Rc::new(Cell::new(None)));
        let (clock, result, start) = (sim.clone(), slept.clone(), sim.now());
        sim.spawn(Priority::Data, async move { result.set(Some(clock.now() - start)) });
        pair.server.pause();
        pair.world.sleep(LONG).await;
        pair.server.resume();
        pair.world.sleep(LONG).await;
        assert_eq!(slept.get(), Some(LONG));
    });
}

#[test]
fn a_kill_keeps_what_a_power_cut_may_lose_and_a_wipe_always_does() {
    let outcomes = |fault: fn(&Host)| {
        let survives = |seed| {
            Pair::run(seed, async |pair| {
                pair.server.sim().unwrap().create_dir(Path::new("/d")).await.unwrap();
                fault(&pair.server);
                pair.server.start().list(Path::new("/d")).await.is_ok()
            })
        };
        Vec::from_iter((0..20).map(survives).collect::<BTreeSet<_>>())
    };
    assert_eq!(outcomes(Host::kill), [true]);
    assert_eq!(outcomes(Host::cut_power), [false, true]);
    assert_eq!(outcomes(Host::wipe), [false]);
}
