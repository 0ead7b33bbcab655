//! A TCP connection on this shard's reactor.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::task::{Context, Poll, ready};

use bytes::BufMut;
use socket2::{Domain, Type};

use super::wire::Wire;
use super::zero_copy::{History, Lender, Path};
use crate::env::{Stream, Unsent, pending_if_blocked};

pub struct Tcp {
    wire: Wire,
    lender: Lender,
}

/// A connection that belongs to no reactor, and may go to another thread.
pub struct ReleasedTcp {
    stream: TcpStream,
    lending: Option<History>,
}

impl From<TcpStream> for ReleasedTcp {
    fn from(stream: TcpStream) -> Self {
        Self { stream, lending: None }
    }
}

impl Tcp {
    pub(super) async fn connect(address: SocketAddr) -> io::Result<Self> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        let wire = Wire::new(socket.into());
        poll_fn(|cx| pending_if_blocked(wire.connect(cx.waker(), address))).await?;
        // Dialling a local port that nobody listens on can, rarely, connect a socket to itself.
        if wire.socket().local_addr()? == address {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        Ok(Self { wire, lender: Lender::default() })
    }
}

impl Stream for Tcp {
    type Released = ReleasedTcp;

    fn adopt(ReleasedTcp { stream, lending }: ReleasedTcp) -> Self {
        let wire = Wire::new(stream);
        Self { lender: Lender::resume(wire.socket(), lending), wire }
    }

    fn release(&mut self) -> io::Result<ReleasedTcp> {
        Ok(ReleasedTcp { lending: self.lender.hand_over()?, stream: self.wire.socket().try_clone()? })
    }

    fn poll_receive(&mut self, cx: &Context<'_>, into: &mut impl BufMut) -> Poll<io::Result<usize>> {
        self.lender.take_notifications();
        // SAFETY: recv(2) writes only initialised bytes, so it makes none uninitialised.
        let room = unsafe { into.chunk_mut().as_uninit_slice_mut() };
        let received = ready!(pending_if_blocked(self.wire.receive(cx.waker(), room)))?;
        // SAFETY: that many bytes of the chunk have been filled.
        unsafe { into.advance_mut(received) };
        Poll::Ready(Ok(received))
    }

    fn poll_write(&mut self, cx: &Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        pending_if_blocked(self.wire.send(cx.waker(), slices, 0).inspect(|&len| Path::Tls.count(len)))
    }

    fn poll_send(&mut self, cx: &Context<'_>, slices: &[IoSlice<'_>], all: &impl Unsent) -> Poll<io::Result<usize>> {
        pending_if_blocked(self.lender.send(&self.wire, cx.waker(), all, slices))
    }

    fn shut_down(&self, how: Shutdown) -> io::Result<()> {
        self.wire.socket().shutdown(how)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;

    use bytes::BytesMut;
    use futures_lite::future::{poll_once, zip};

    use super::*;
    use crate::net::Socket;
    use crate::protocol::output::Output;
    use crate::runtime::with_sockets;

    async fn pair() -> (Socket<Tcp>, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        (Socket::new(Tcp::connect(listener.local_addr().unwrap()).await.unwrap()), listener.accept().unwrap().0)
    }

    async fn receive(socket: &mut Socket<Tcp>) -> Vec<u8> {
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
                socket = socket.release().unwrap().adopt();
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
        let error = with_sockets(Tcp::connect(deaf.local_addr().unwrap().as_socket().unwrap())).err();
        assert_eq!(error.map(|error| error.kind()), Some(io::ErrorKind::ConnectionRefused));
    }
}
