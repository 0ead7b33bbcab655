use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::account::LAST_READ_TIME;
use super::notified::Notification;
use super::run::Size;
use super::*;
use crate::env::pending_if_blocked;
use crate::protocol::output::Output;
use crate::runtime::with_sockets;

const KIB: usize = 1 << 10;
const PAGES: usize = 64;

/// A connection on loopback that is taken for one to another host. Its peer has room for very little.
struct Pair {
    wire: Wire,
    lender: Lender,
    peer: TcpStream,
}

impl Pair {
    fn new() -> Self {
        PAGES_PER_SHARD.store(PAGES, Relaxed);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        SockRef::from(&listener).set_recv_buffer_size(16 * KIB).unwrap();
        let wire = Wire::new(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
        SockRef::from(wire.socket()).set_send_buffer_size(200 * KIB).unwrap();
        notified::allow(wire.socket()).unwrap();
        let lender =
            Lender::resume(wire.socket(), Some(History { path: Path::Notified, local_peer: None, next_number: 0 }));
        Self { wire, lender, peer: listener.accept().unwrap().0 }
    }

    /// One call, which the peer cannot take all of. Gives the piece and the length that was sent.
    fn send_a_piece(&mut self) -> (Bytes, usize) {
        let piece = Bytes::from(vec![7; 256 * KIB]);
        let output = Output::of_frame(vec![piece.clone()]).unwrap();
        let send = |cx: &mut std::task::Context<'_>| {
            pending_if_blocked(self.lender.send(&self.wire, cx.waker(), &output, &[]))
        };
        (piece, with_sockets(std::future::poll_fn(send)).unwrap())
    }
}

fn settle_until_back(piece: &Bytes, now: Instant) {
    let deadline = Instant::now() + Duration::from_secs(10);
    while !piece.is_unique() {
        assert!(Instant::now() < deadline, "the piece is still lent");
        settle_all(now);
        std::thread::yield_now();
    }
}

#[test]
fn a_piece_is_kept_until_its_notification_and_a_copy_by_the_kernel_changes_the_path() {
    let mut pair = Pair::new();
    let (piece, sent) = pair.send_a_piece();
    settle_all(Instant::now() + 2 * LAST_READ_TIME);
    assert!(!piece.is_unique() && pair.lender.hand_over().is_err());
    let mut received = vec![0; sent];
    pair.peer.read_exact(&mut received).unwrap();
    assert_eq!(received, [&(piece.len() as u32).to_be_bytes(), &piece[..sent - 4]].concat());
    settle_until_back(&piece, Instant::now());
    let history = pair.lender.hand_over().unwrap().unwrap();
    assert_eq!((history.path, history.next_number), (Path::Copy, 1));
    assert_eq!((Path::Copy.total(), Path::Notified.total()), (sent as u64, 0));
}

#[test]
fn a_closed_connection_keeps_its_pieces_while_its_peer_reads_on() {
    let mut pair = Pair::new();
    let (piece, sent) = pair.send_a_piece();
    let Pair { wire, lender, mut peer } = pair;
    drop((wire, lender));
    settle_all(Instant::now());
    assert!(!piece.is_unique());
    assert_eq!(peer.read_to_end(&mut Vec::new()).unwrap(), sent);
    settle_until_back(&piece, Instant::now());
}

#[test]
fn a_closed_connection_whose_peer_does_not_read_is_reset() {
    let mut pair = Pair::new();
    let (piece, _) = pair.send_a_piece();
    let Pair { wire, lender, mut peer } = pair;
    drop((wire, lender));
    settle_until_back(&piece, Instant::now() + LAST_READ_TIME);
    assert_eq!(peer.read_to_end(&mut Vec::new()).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn a_peer_that_dies_gives_back_its_pieces() {
    let mut pair = Pair::new();
    let (piece, _) = pair.send_a_piece();
    drop(pair.peer);
    settle_until_back(&piece, Instant::now());
}

#[test]
fn notifications_free_only_their_own_sends_in_any_order_and_past_the_last_number() {
    let pair = Pair::new();
    let history = History { path: Path::Notified, local_peer: None, next_number: u32::MAX - 1 };
    let account = Account::open(pair.wire.socket().clone(), history);
    let (mut account, pieces) = (account.borrow_mut(), [(); 4].map(|()| Bytes::from(vec![0; 8])));
    pieces.iter().for_each(|piece| account.note_lent(Size { len: 8, lent_len: 8, pages: 4 }, vec![piece.clone()]));
    assert_eq!(account.spare_pages(), 0);
    account.on_notification(Notification { first: u32::MAX, last: 0, was_copied: false });
    assert_eq!(pieces.each_ref().map(Bytes::is_unique), [false, true, true, false]);
    assert_eq!((account.spare_pages(), account.history().path, Path::Notified.total()), (8, Path::Notified, 16));
}

#[test]
fn a_peer_on_this_host_is_spliced_to_and_not_paced() {
    let pair = Pair::new();
    let history = History::begin(&pair.peer).unwrap();
    assert_eq!(history.path, Path::Splice);
    assert!(!SockRef::from(&pair.peer).tcp_congestion().unwrap().starts_with(b"bbr"));
}

#[test]
fn the_unread_bytes_of_a_local_peer_are_known_in_each_family_until_it_goes() {
    for (listening, dialled) in [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("::ffff:127.0.0.1", "127.0.0.1")] {
        // Not every machine has IPv6.
        let Ok(listener) = TcpListener::bind((listening, 0)) else { continue };
        let mut client = TcpStream::connect((dialled, listener.local_addr().unwrap().port())).unwrap();
        let mut server = listener.accept().unwrap().0;
        let peer = LocalPeer::of(&server).unwrap();
        server.write_all(&[7; 1000]).unwrap();
        client.read_exact(&mut [0; 300]).unwrap();
        assert_eq!(peer.unread_bytes().unwrap(), Some(700));
        drop(client);
        assert_eq!(peer.unread_bytes().unwrap(), None);
    }
}

#[test]
fn a_run_keeps_within_its_bounds_and_is_mostly_lent() {
    let choose = |lens: &[usize], room, pages| {
        let memory = Bytes::from(vec![0; (lens.len() + 1) * pages::PAGE]);
        let first = memory.as_ptr().align_offset(pages::PAGE);
        let piece = |(page, len)| memory.slice(first + page * pages::PAGE..).slice(..len);
        let output = Output::of_frame(lens.iter().copied().enumerate().map(piece).collect()).unwrap();
        let size = Run::choose(&output, Path::Notified, room, pages)?.measure(usize::MAX);
        Some((size.len, size.lent_len, size.pages))
    };
    assert_eq!(choose(&[100 * KIB, 10, 100 * KIB], MAX_LEN, 8), Some((200 * KIB + 14, 200 * KIB, 2)));
    assert_eq!(choose(&[100 * KIB; 3], MAX_LEN, 2), Some((200 * KIB + 4, 200 * KIB, 2)));
    assert_eq!(choose(&[2 * MAX_LEN], MAX_LEN, 8), Some((MAX_LEN, MAX_LEN - 4, 1)));
    assert_eq!(choose(&[256 * KIB; 4], MAX_LEN, 8), Some((768 * KIB + 4, 768 * KIB, 3)));
    assert_eq!(choose(&[100 * KIB], MAX_LEN, 0), None);
    assert_eq!(choose(&[100 * KIB], 0, 8), None);
    assert_eq!(choose(&[[4 * KIB; 30].as_slice(), &[100 * KIB]].concat(), MAX_LEN, 8), None);
}
