//! A bare broker for small batches: the least that it takes to checksum a batch, sync it, acknowledge it and deliver it.
//!
//! It has a broker's shape and no more. Each thread is pinned, waits in one ring, owns some partitions and a journal,
//! and commits whatever has come while its last write was in flight. Nothing is ever read back. A fetch session is
//! sent each batch that is written after it opens, whatever it asks for.

mod client;
mod inbox;
mod ring;
mod wire;

use std::collections::VecDeque;
use std::net::TcpStream;
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;
use std::sync::mpsc;
use std::{mem, thread};

use anyhow::{Context, Result, ensure};
use bytes::BytesMut;
use kafka_protocol::messages::ApiKey;

use self::client::Client;
use self::inbox::Inbox;
use self::ring::{Event, Ring};
use self::wire::{FETCH_VERSION, PRODUCE_VERSION};
use super::topics::{Topic, Topics, api_key};
use crate::config::Machine;
use crate::load::args::BareJournal;
use crate::types::Offset;

const READ_SIZE: usize = 64 << 10;

/// Where an answer goes.
#[derive(Clone, Copy)]
struct Origin {
    thread: usize,
    client: usize,
    number: u64,
    correlation_id: i32,
}

struct Append {
    origin: Origin,
    topic: &'static Topic,
    partition: i32,
    offset: Offset,
    batch: Vec<u8>,
}

enum Message {
    Connection(TcpStream),
    Append(Append),
    Synced(Append),
}

#[derive(Default)]
struct Session {
    waiting: Option<Origin>,
    undelivered: VecDeque<Append>,
}

struct Shard {
    index: usize,
    topics: &'static Topics,
    last_topic: Option<&'static Topic>,
    inboxes: &'static [Inbox<Message>],
    outboxes: Vec<Vec<Message>>,
    ring: Ring,
    /// A place is not used again, so that a late answer cannot reach another client.
    clients: Vec<Option<Client>>,
    /// Places in `clients`, by descriptor.
    places: Vec<Option<usize>>,
    to_send: Vec<usize>,
    /// The first `writing` are in the write in flight.
    appends: VecDeque<Append>,
    writing: usize,
    session: Option<Session>,
}

/// Runs until the process is ended, or a thread fails.
pub fn serve_journal(args: &BareJournal) -> Result<()> {
    let (topics, listener) =
        Topics::listen(args.broker.port, PRODUCE_VERSION..=PRODUCE_VERSION, FETCH_VERSION..=FETCH_VERSION)?;
    let topics = &*Box::leak(Box::new(topics));
    let inboxes = &*(0..args.threads).map(|_| Inbox::new()).collect::<Result<Vec<_>, _>>()?.leak();
    let mut cpus = Machine::detect().cpus;
    cpus.truncate(inboxes.len());
    ensure!(cpus.len() == inboxes.len(), "--threads is more than the {} CPUs", cpus.len());
    let (ended, first_end) = mpsc::channel();
    for (index, cpu) in cpus.into_iter().enumerate() {
        let (ended, dir) = (ended.clone(), args.broker.dir.clone());
        thread::spawn(move || ended.send(pin_to(cpu).and_then(|()| Shard::new(index, topics, inboxes, &dir)?.run())));
    }
    let accept = move || {
        for (socket, inbox) in listener.incoming().zip(inboxes.iter().cycle()) {
            inbox.post(&mut vec![Message::Connection(socket?)])?;
        }
        Ok(())
    };
    thread::spawn(move || ended.send(accept()));
    first_end.recv()?
}

fn pin_to(cpu: usize) -> Result<()> {
    // SAFETY: a set of zeros is valid, `CPU_SET` checks its index, and the set has the size that is given.
    let result = unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    ensure!(result == 0, "cannot run on CPU {cpu}");
    Ok(())
}

impl Shard {
    fn new(index: usize, topics: &'static Topics, inboxes: &'static [Inbox<Message>], dir: &Path) -> Result<Self> {
        let mut ring = Ring::new(dir)?;
        ring.watch(inboxes[index].bell())?;
        Ok(Self {
            index,
            topics,
            last_topic: None,
            inboxes,
            outboxes: inboxes.iter().map(|_| Vec::new()).collect(),
            ring,
            clients: Vec::new(),
            places: Vec::new(),
            to_send: Vec::new(),
            appends: VecDeque::new(),
            writing: 0,
            session: None,
        })
    }

    fn run(mut self) -> Result<()> {
        let (inbox, mut messages, mut buffer) = (&self.inboxes[self.index], Vec::new(), vec![0; READ_SIZE]);
        loop {
            self.ring.enter(inbox.fall_asleep())?;
            inbox.wake_up(&mut messages);
            messages.drain(..).try_for_each(|message| self.handle(message))?;
            while let Some(event) = self.ring.next_event()? {
                match event {
                    Event::Readable(fd) => self.read(fd, &mut buffer)?,
                    Event::Synced => self.release()?,
                }
            }
            self.writing += self.ring.write(self.appends.iter().map(|append| &append.batch[..]))?;
            for (inbox, outbox) in self.inboxes.iter().zip(&mut self.outboxes).filter(|(_, outbox)| !outbox.is_empty())
            {
                inbox.post(outbox)?;
            }
            for place in self.to_send.drain(..) {
                // A client that has gone is noticed when it is read.
                _ = self.clients[place].as_mut().map(Client::send);
            }
        }
    }

    fn pass(&mut self, thread: usize, message: Message) -> Result<()> {
        if thread == self.index {
            return self.handle(message);
        }
        self.outboxes[thread].push(message);
        Ok(())
    }

    fn handle(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Connection(socket) => {
                let fd = socket.as_raw_fd();
                self.places.resize(self.places.len().max(fd as usize + 1), None);
                self.places[fd as usize] = Some(self.clients.len());
                self.clients.push(Some(Client::new(socket)?));
                self.ring.watch(fd)?;
            }
            Message::Append(mut append) => {
                append.offset = append.topic.place(append.partition, &mut append.batch)?;
                self.appends.push_back(append);
            }
            Message::Synced(append) => {
                let Append { origin, topic, partition, offset, .. } = append;
                self.answer(origin, |out| {
                    wire::put_acknowledgement(out, origin.correlation_id, topic, partition, offset)
                });
                if let Some(session) = &mut self.session {
                    session.undelivered.push_back(append);
                    self.deliver();
                }
            }
        }
        Ok(())
    }

    fn release(&mut self) -> Result<()> {
        for _ in 0..mem::take(&mut self.writing) {
            let append = self.appends.pop_front().expect("it was kept while it was written");
            self.pass(append.origin.thread, Message::Synced(append))?;
        }
        Ok(())
    }

    fn read(&mut self, fd: RawFd, buffer: &mut [u8]) -> Result<()> {
        let Some(&Some(place)) = self.places.get(fd as usize) else { return Ok(()) };
        if !self.clients[place].as_mut().is_some_and(|client| client.receive(buffer)) {
            self.ring.unwatch(fd)?;
            (self.places[fd as usize], self.clients[place]) = (None, None);
        }
        while let Some(client) = &mut self.clients[place]
            && let Some((number, request)) = client.next_request()?
        {
            self.serve(Origin { thread: self.index, client: place, number, correlation_id: 0 }, request)?;
        }
        Ok(())
    }

    fn serve(&mut self, origin: Origin, request: BytesMut) -> Result<()> {
        match api_key(&request) {
            Some(ApiKey::Produce) => {
                let (correlation_id, topic, partition, batch) =
                    wire::read_produce(&request).ok().context("a produce must have version 9, and one batch")?;
                let topic = match self.last_topic {
                    Some(last) if last.name.as_str() == topic => last,
                    _ => *self.last_topic.insert(self.topics.find(topic)?),
                };
                let origin = Origin { correlation_id, ..origin };
                let append = Append { origin, topic, partition, offset: Offset(0), batch: batch.to_vec() };
                self.pass(partition as usize % self.inboxes.len(), Message::Append(append))?;
            }
            Some(ApiKey::Fetch) => {
                ensure!(self.inboxes.len() == 1, "a fetch needs --threads 1");
                let (correlation_id, opens_session) =
                    wire::read_fetch(&request).ok().context("a fetch must have version 12")?;
                if opens_session {
                    self.session = Some(Session::default());
                    self.answer(origin, |out| wire::put_fetched(out, correlation_id, None));
                } else {
                    let session = self.session.as_mut().context("a fetch must have a session")?;
                    session.waiting = Some(Origin { correlation_id, ..origin });
                    self.deliver();
                }
            }
            _ => {
                let answer = self.topics.answer(request.freeze())?;
                self.answer(origin, |out| out.extend_from_slice(&answer));
            }
        }
        Ok(())
    }

    fn deliver(&mut self) {
        if let Some(Session { waiting, undelivered }) = &mut self.session
            && let Some(origin) = *waiting
            && let Some(Append { topic, partition, batch, .. }) = undelivered.pop_front()
        {
            *waiting = None;
            self.answer(origin, |out| wire::put_fetched(out, origin.correlation_id, Some((topic, partition, &batch))));
        }
    }

    fn answer(&mut self, origin: Origin, put: impl FnOnce(&mut Vec<u8>)) {
        if self.clients[origin.client].as_mut().is_some_and(|client| client.answer(origin.number, put)) {
            self.to_send.push(origin.client);
        }
    }
}
