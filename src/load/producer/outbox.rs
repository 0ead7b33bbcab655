//! The produce requests that one connection has yet to write: a few bytes of its own, then a shared tail, for each.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Write};

use bytes::{Buf, BytesMut};

use crate::load::link::Socket;
use crate::load::request::Templates;

const REQUESTS_PER_WRITE: usize = 32;

#[derive(Default)]
pub struct Outbox {
    /// The heads of `queue`, end to end.
    heads: BytesMut,
    /// The variant of each request.
    queue: VecDeque<u8>,
    /// How much of the first request has gone.
    written: usize,
}

impl Outbox {
    /// Queues a request and gives its head, to be filled in.
    pub fn push(&mut self, templates: &Templates, variant: u8) -> &mut [u8] {
        let start = self.heads.len();
        self.heads.extend_from_slice(&templates.get(variant).head);
        self.queue.push_back(variant);
        &mut self.heads[start..]
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    /// Writes until all has gone or the socket is full.
    pub fn flush(&mut self, socket: &mut Socket, templates: &Templates) -> io::Result<()> {
        while !self.queue.is_empty() {
            match self.send(socket, templates) {
                Ok(count) => self.advance(count, templates),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// By copy: over loopback, sendfile cost the generator twice as much, and the broker more too.
    fn send(&self, socket: &mut Socket, templates: &Templates) -> io::Result<usize> {
        let mut slices = [IoSlice::new(&[]); 2 * REQUESTS_PER_WRITE];
        let mut heads = &self.heads[..];
        for (pair, &variant) in slices.chunks_exact_mut(2).zip(&self.queue) {
            let template = templates.get(variant);
            let (head, rest) = heads.split_at(template.head.len());
            pair.copy_from_slice(&[IoSlice::new(head), IoSlice::new(&template.tail)]);
            heads = rest;
        }
        let mut slices = &mut slices[..2 * self.queue.len().min(REQUESTS_PER_WRITE)];
        IoSlice::advance_slices(&mut slices, self.written);
        socket.write_vectored(slices)
    }

    fn advance(&mut self, count: usize, templates: &Templates) {
        self.written += count;
        while let Some(template) = self.queue.front().map(|&variant| templates.get(variant))
            && let Some(beyond) = self.written.checked_sub(template.head.len() + template.tail.len())
        {
            self.written = beyond;
            self.heads.advance(template.head.len());
            self.queue.pop_front();
        }
    }
}
