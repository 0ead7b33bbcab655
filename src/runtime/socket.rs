//! A TCP connection on this shard's reactor, with or without TLS.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::task::{Context, Poll, Waker, ready};

use bytes::BytesMut;
use socket2::{Domain, SockRef, Type};

use super::Runtime;
use super::wire::Stream;
use super::zero_copy::{History, Lender, Path};
use crate::env::Env;
use crate::protocol::output::Output;
use crate::security::tls::Session;

const SLICES_PER_SEND: usize = 128;

pub struct Socket {
    stream: Stream,
    tls: Option<Box<Session>>,
    lender: Lender,
}

/// A connection that belongs to no reactor, and may go to another thread.
pub struct LooseSocket {
    stream: std::net::TcpStream,
    tls: Option<Box<Session>>,
    lending: Option<History>,
}

impl From<std::net::TcpStream> for LooseSocket {
    fn from(stream: std::net::TcpStream) -> Self {
        Self { stream, tls: None, lending: None }
    }
}

impl Socket {
    pub fn adopt(LooseSocket { stream, tls, lending }: LooseSocket) -> Self {
        let stream = Stream::from(stream);
        Self { lender: Lender::resume(stream.socket(), lending), stream, tls }
    }

    pub(super) async fn connect(address: SocketAddr) -> io::Result<Self> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        let mut stream = Stream::from(std::net::TcpStream::from(socket));
        poll_fn(|cx| stream.poll(cx, |wire| wire.connect(address))).await?;
        // Dialling a local port that nobody listens on can, rarely, connect a socket to itself.
        if SockRef::from(&stream).local_addr()?.as_socket() == Some(address) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        Ok(Self { stream, tls: None, lender: Lender::default() })
    }

    /// Does the TLS handshake, with its arithmetic on a helper thread. After an error the socket is of no more use.
    pub async fn secure(&mut self, env: &Runtime, mut session: Box<Session>) -> io::Result<&Session> {
        loop {
            poll_fn(|cx| self.stream.poll(cx, |wire| session.flush(wire))).await?;
            if !session.is_handshaking() {
                return Ok(self.tls.insert(session));
            }
            let mut outcome = poll_fn(|cx| self.stream.poll(cx, |wire| session.listen(wire))).await;
            if outcome.is_ok() {
                (outcome, session) = env.offload(move || (session.digest(), session)).await;
            }
            if let Err(error) = outcome {
                say_goodbye(&mut self.stream, &mut session);
                return Err(error);
            }
        }
    }

    /// The same connection, for another shard to adopt; this end must then be dropped. After an error it is unchanged.
    pub fn release(&mut self) -> io::Result<LooseSocket> {
        let (lending, stream) = (self.lender.hand_over()?, self.stream.socket().try_clone()?);
        Ok(LooseSocket { stream, tls: self.tls.take(), lending })
    }

    /// Tells the peer that nothing follows what has been sent.
    pub fn finish_sending(&mut self) -> io::Result<()> {
        if let Some(session) = &mut self.tls {
            say_goodbye(&mut self.stream, session);
        }
        SockRef::from(&self.stream).shutdown(std::net::Shutdown::Write)
    }

    /// Ends both directions. It fails only if they have ended already.
    pub(super) fn shut_down(&self) {
        _ = SockRef::from(&self.stream).shutdown(std::net::Shutdown::Both);
    }

    /// Appends up to `limit` bytes, within the buffer's capacity. Zero means that the peer has closed.
    pub fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let spare = buffer.spare_capacity_mut();
        // SAFETY: the memory is ours and in bounds. It may be uninitialised, but recv(2) and rustls only write to it.
        let room = unsafe { std::slice::from_raw_parts_mut(spare.as_mut_ptr().cast::<u8>(), spare.len().min(limit)) };
        self.lender.take_notifications();
        let received = ready!(self.stream.poll(cx, |wire| match &mut self.tls {
            Some(session) => session.read(wire, room),
            None => io::Read::read(wire, room),
        }))?;
        self.lender.note_received();
        // SAFETY: that many bytes of the spare capacity have been filled.
        unsafe { buffer.set_len(buffer.len() + received) };
        Poll::Ready(Ok(received))
    }

    /// Sends as much of `output` as one call takes. It must not be empty, and while this is pending it may only grow.
    pub fn poll_send(&mut self, cx: &mut Context<'_>, output: &mut Output) -> Poll<io::Result<()>> {
        let mut slices = [IoSlice::new(&[]); SLICES_PER_SEND];
        let count = output.io_slices(&mut slices);
        let sent = ready!(self.stream.poll(cx, |wire| match &mut self.tls {
            Some(session) => session.write(wire, &slices[..count]).inspect(|&len| Path::Tls.count(len)),
            None => self.lender.send(wire, output, &slices[..count]),
        }))?;
        output.advance(sent);
        Poll::Ready(Ok(()))
    }

    pub async fn send(&mut self, mut output: Output) -> io::Result<()> {
        while !output.is_empty() {
            poll_fn(|cx| self.poll_send(cx, &mut output)).await?;
        }
        Ok(())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Some(session) = &mut self.tls {
            say_goodbye(&mut self.stream, session);
        }
    }
}

/// Clients take a close without TLS's own alert for a fault. It is sent only if the socket has room.
fn say_goodbye(stream: &mut Stream, session: &mut Session) {
    _ = stream.poll(&Context::from_waker(Waker::noop()), |wire| session.close(wire));
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{Shutdown, TcpListener, TcpStream};

    use futures_lite::future::{poll_once, zip};

    use super::*;
    use crate::runtime::with_sockets;

    async fn pair() -> (Socket, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        (Socket::connect(listener.local_addr().unwrap()).await.unwrap(), listener.accept().unwrap().0)
    }

    async fn receive(socket: &mut Socket) -> Vec<u8> {
        let mut buffer = BytesMut::with_capacity(64);
        poll_fn(|cx| socket.poll_receive(cx, &mut buffer, usize::MAX)).await.unwrap();
        buffer.to_vec()
    }

    #[test]
    fn a_close_that_shares_its_event_with_the_last_bytes_is_seen() {
        with_sockets(async {
            let (mut socket, mut peer) = pair().await;
            assert_eq!(poll_once(receive(&mut socket)).await, None);
            peer.write_all(b"last").unwrap();
            peer.shutdown(Shutdown::Write).unwrap();
            assert_eq!(receive(&mut socket).await, b"last");
            assert_eq!(receive(&mut socket).await, b"");
        });
    }

    #[test]
    fn a_released_socket_gets_its_events_in_its_new_place() {
        with_sockets(async {
            let (mut socket, mut peer) = pair().await;
            for round in 0..3 {
                let (received, sent) = zip(receive(&mut socket), async { peer.write_all(&[round]) }).await;
                assert_eq!((received, sent.ok()), (vec![round], Some(())));
                socket = Socket::adopt(socket.release().unwrap());
            }
        });
    }

    #[test]
    fn a_send_that_fills_the_socket_goes_on_once_there_is_room() {
        const LEN: usize = 32 << 20;
        let received = with_sockets(async {
            let (mut socket, mut peer) = pair().await;
            let mut sending = std::pin::pin!(socket.send(Output::of_frame(vec![vec![7; LEN].into()]).unwrap()));
            assert!(poll_once(&mut sending).await.is_none());
            let reader = std::thread::spawn(move || peer.read_to_end(&mut Vec::new()).unwrap());
            sending.await.unwrap();
            reader
        });
        assert_eq!(received.join().unwrap(), 4 + LEN);
    }

    #[test]
    fn a_port_that_nobody_listens_on_refuses() {
        // Bound, so that no other test can take the port.
        let deaf = socket2::Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        deaf.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let error = with_sockets(Socket::connect(deaf.local_addr().unwrap().as_socket().unwrap())).err();
        assert_eq!(error.map(|error| error.kind()), Some(io::ErrorKind::ConnectionRefused));
    }
}
