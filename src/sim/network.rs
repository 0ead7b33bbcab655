//! What lies between hosts: ports, routes that can be cut, and the connections that are open.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::scheduler::{Process, Scheduler, State};
use super::stream::{Connection, LinkFault, SimStream};
use crate::env::Signal;

type Name = Rc<str>;

pub struct Net {
    pub scheduler: Scheduler,
    /// Notified when a route heals or a host comes on.
    pub mended: Signal,
    /// A write waits while this much is unread. It applies to connections made from now on.
    pub window_bytes: Cell<usize>,
    hosts_on: RefCell<BTreeSet<Name>>,
    /// From and to.
    cuts: RefCell<Vec<(Name, Name)>>,
    ports: RefCell<BTreeMap<(Name, u16), Weak<Port>>>,
    connections: RefCell<Vec<Weak<Connection>>>,
}

struct Port {
    process: Rc<Process>,
    backlog: RefCell<VecDeque<SimStream>>,
    arrival: Signal,
}

/// Dropping it closes the port. As a kernel does, it completes connections while its process is paused.
pub struct Listener(Rc<Port>);

impl Listener {
    pub async fn accept(&self) -> SimStream {
        self.0.arrival.until(|| !self.0.backlog.borrow().is_empty()).await;
        self.0.backlog.borrow_mut().pop_front().unwrap()
    }
}

impl Net {
    pub fn new(seed: u64) -> Rc<Self> {
        Rc::new(Self {
            scheduler: Scheduler::new(seed),
            mended: Signal::default(),
            window_bytes: Cell::new(64 << 10),
            hosts_on: RefCell::default(),
            cuts: RefCell::default(),
            ports: RefCell::default(),
            connections: RefCell::default(),
        })
    }

    /// Holds back all that `from` sends to `to`, until `heal`. The other direction still flows, but no new
    /// connection can be made either way.
    pub fn cut_one_way(&self, from: &str, to: &str) {
        self.cuts.borrow_mut().push((from.into(), to.into()));
    }

    pub fn cut(&self, one: &str, other: &str) {
        self.cut_one_way(one, other);
        self.cut_one_way(other, one);
    }

    pub fn heal(&self) {
        self.cuts.take();
        self.mended.notify();
    }

    /// Does harm to one open connection, which the seed picks.
    pub fn harm_any(&self, fault: LinkFault) {
        let open = self.open_connections();
        if !open.is_empty() {
            open[self.scheduler.below(open.len())].suffer(fault);
        }
    }

    /// Does harm to every open connection between two hosts.
    pub fn harm_between(&self, one: &str, other: &str, fault: LinkFault) {
        self.open_connections().iter().filter(|open| open.joins(one, other)).for_each(|open| open.suffer(fault));
    }

    /// Over the connections that are still open.
    pub fn frames_sent(&self, from: &str, to: &str) -> usize {
        self.open_connections().iter().filter(|open| open.joins(from, to)).map(|open| open.frames_from(from)).sum()
    }

    fn open_connections(&self) -> Vec<Rc<Connection>> {
        self.connections.borrow_mut().retain(|known| known.strong_count() > 0);
        self.connections.borrow().iter().filter_map(Weak::upgrade).filter(|known| known.is_open()).collect()
    }

    pub fn is_cut(&self, from: &str, to: &str) -> bool {
        self.cuts.borrow().iter().any(|cut| *cut.0 == *from && *cut.1 == *to)
    }

    /// Whether the kernel of `to` would answer a packet from `from`.
    pub fn answers(&self, from: &str, to: &str) -> bool {
        self.hosts_on.borrow().contains(to) && !self.is_cut(from, to) && !self.is_cut(to, from)
    }

    /// One way. As with the disk, it is now and then long enough for much else to overtake.
    pub fn delay(&self) -> Duration {
        let ticks = match self.scheduler.below(64) {
            0 => 200,
            1..4 => 30,
            roll => 1 + roll as u64 % 6,
        };
        Duration::from_micros(50 * ticks)
    }

    pub fn switch_on(&self, host: &Name) {
        if self.hosts_on.borrow_mut().insert(host.clone()) {
            self.mended.notify();
        }
    }

    pub fn switch_off(&self, host: &str) {
        self.hosts_on.borrow_mut().remove(host);
    }

    /// What a kernel does for a process that has died, or leaves undone if its host is off.
    pub fn bury(&self, process: &Rc<Process>) {
        let connections = Vec::from_iter(self.connections.borrow().iter().filter_map(Weak::upgrade));
        let is_on = self.hosts_on.borrow().contains(&process.host);
        connections.iter().for_each(|connection| connection.lose(process, is_on));
    }

    pub fn listen(&self, process: &Rc<Process>, number: u16) -> Listener {
        assert!(self.port(&process.host, number).is_none(), "{}:{number} is in use", process.host);
        let port = Rc::new(Port { process: process.clone(), backlog: RefCell::default(), arrival: Signal::default() });
        self.ports.borrow_mut().insert((process.host.clone(), number), Rc::downgrade(&port));
        Listener(port)
    }

    fn port(&self, host: &str, number: u16) -> Option<Rc<Port>> {
        let port = self.ports.borrow().get(&(host.into(), number))?.upgrade()?;
        (port.process.state() != State::Dead).then_some(port)
    }

    pub async fn connect(self: &Rc<Self>, from: &Rc<Process>, host: &str, number: u16) -> io::Result<SimStream> {
        self.scheduler.sleep(self.delay()).await;
        self.mended.until(|| self.answers(&from.host, host)).await;
        let stream = self.port(host, number).map(|port| {
            let (connection, [ours, theirs]) = Connection::open(self, [from.clone(), port.process.clone()]);
            self.connections.borrow_mut().push(connection);
            port.backlog.borrow_mut().push_back(theirs);
            port.arrival.notify();
            ours
        });
        // By the time that a refusal arrives, the port may be open again.
        self.scheduler.sleep(self.delay()).await;
        stream.ok_or(io::ErrorKind::ConnectionRefused.into())
    }
}
