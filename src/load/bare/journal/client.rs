//! One connection: the requests that have come, and their answers in order.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use anyhow::{Result, ensure};
use bytes::{Buf, BytesMut};

use crate::load::bare::topics::MAX_REQUEST;

pub struct Client {
    socket: TcpStream,
    input: BytesMut,
    /// For each request from number `answered` on, its answer once there is one.
    answers: VecDeque<Option<Vec<u8>>>,
    answered: u64,
    output: Vec<u8>,
}

impl Client {
    pub fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, input: BytesMut::new(), answers: VecDeque::new(), answered: 0, output: Vec::new() })
    }

    /// Takes all that has come. False if the client has gone.
    pub fn receive(&mut self, buffer: &mut [u8]) -> bool {
        loop {
            match self.socket.read(buffer) {
                Ok(0) => return false,
                Ok(len) => {
                    self.input.extend_from_slice(&buffer[..len]);
                    if len < buffer.len() {
                        return true;
                    }
                }
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
        }
    }

    /// A whole request, and the number under which to answer it.
    pub fn next_request(&mut self) -> Result<Option<(u64, BytesMut)>> {
        let Some(len) = self.input.first_chunk().map(|&len| u32::from_be_bytes(len) as usize) else { return Ok(None) };
        ensure!(len <= MAX_REQUEST, "a request has {len} bytes");
        if self.input.len() < 4 + len {
            return Ok(None);
        }
        self.input.advance(4);
        self.answers.push_back(None);
        Ok(Some((self.answered + self.answers.len() as u64 - 1, self.input.split_to(len))))
    }

    /// Whether there was nothing to send before, and now is.
    pub fn answer(&mut self, number: u64, put: impl FnOnce(&mut Vec<u8>)) -> bool {
        if number > self.answered {
            put(self.answers[(number - self.answered) as usize].insert(Vec::with_capacity(128)));
            return false;
        }
        let was_empty = self.output.is_empty();
        put(&mut self.output);
        loop {
            self.answers.pop_front();
            self.answered += 1;
            let Some(Some(next)) = self.answers.front() else { return was_empty };
            self.output.extend_from_slice(next);
        }
    }

    pub fn send(&mut self) -> io::Result<()> {
        let sent = match self.socket.write(&self.output) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            result => result?,
        };
        // A load's client is always reading, so this is rare and short.
        if sent < self.output.len() {
            self.socket.set_nonblocking(false)?;
            self.socket.write_all(&self.output[sent..])?;
            self.socket.set_nonblocking(true)?;
        }
        self.output.clear();
        Ok(())
    }
}
