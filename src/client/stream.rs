//! A client's socket, with or without TLS.

use std::io::{self, IoSlice, Read, Write};

use crate::security::tls::{Connector, Session};

/// After `WouldBlock`, the next write must start with the same bytes.
pub struct Stream<W> {
    pub wire: W,
    tls: Option<Box<Session>>,
}

impl<W: Read + Write> Stream<W> {
    pub fn plain(wire: W) -> Self {
        Self { wire, tls: None }
    }

    /// `wire` must block.
    pub(super) fn secure(mut wire: W, connector: &Connector, host: &str) -> io::Result<Self> {
        let mut session = connector.connect(host)?;
        session.flush(&mut wire)?;
        while session.is_handshaking() {
            session.listen(&mut wire)?;
            let outcome = session.digest();
            outcome.and(session.flush(&mut wire))?;
        }
        Ok(Self { wire, tls: Some(session) })
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn map<V>(self, convert: impl FnOnce(W) -> V) -> Stream<V> {
        Stream { wire: convert(self.wire), tls: self.tls }
    }
}

impl<W: Read> Read for Stream<W> {
    fn read(&mut self, mut out: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(session) => session.read(&mut self.wire, &mut out),
            None => self.wire.read(out),
        }
    }
}

impl<W: Write> Write for Stream<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(session) => session.write(&mut self.wire, &[IoSlice::new(bytes)]),
            None => self.wire.write(bytes),
        }
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match &mut self.tls {
            Some(session) => session.write(&mut self.wire, slices),
            None => self.wire.write_vectored(slices),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.wire.flush()
    }
}
