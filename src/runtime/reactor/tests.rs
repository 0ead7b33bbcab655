use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::thread;

use futures_lite::future::{self, poll_once, yield_now};
use futures_util::future::join_all;
use io_uring::opcode;
use io_uring::types::Fd;
use tokio::sync::{mpsc, oneshot};

use super::*;
use crate::env::{Priority, Stream};
use crate::net::Socket;
use crate::protocol::output::Output;
use crate::runtime::Tcp;

fn on_each_kernel(test: impl AsyncFn(&'static Reactor) + Sync) {
    for kernel in [Kernel::Recent, Kernel::Old] {
        let run = || {
            let reactor = Reactor::start(None, Duration::ZERO, kernel).unwrap();
            reactor.block_on(test(reactor));
        };
        thread::scope(|scope| scope.spawn(run).join().unwrap());
    }
}

fn spawn<T: 'static>(priority: Priority, work: impl Future<Output = T> + 'static) -> oneshot::Receiver<T> {
    let (answer, result) = oneshot::channel();
    current().spawn(priority, Box::pin(async move { drop(answer.send(work.await)) }));
    result
}

fn pair() -> (Socket<Tcp>, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (Socket::new(Tcp::adopt(listener.accept().unwrap().0.into())), peer)
}

/// Takes turns of a fixed length until `is_over`, and counts them.
async fn toil(is_over: impl Fn(usize) -> bool) -> usize {
    let mut turns = 0;
    while !is_over(turns) {
        let end = Instant::now() + SLICE / 4;
        while Instant::now() < end {}
        turns += 1;
        yield_now().await;
    }
    turns
}

#[test]
fn no_timer_is_early_or_lost() {
    on_each_kernel(async |reactor| {
        // It leaves an alarm behind that the others must not count on.
        future::or(reactor.sleep(Duration::from_secs(3600)), reactor.sleep(Duration::from_micros(1))).await;
        let sleep = async |time| {
            let began = Instant::now();
            reactor.sleep(time).await;
            assert!(began.elapsed() >= time);
        };
        join_all([90, 1, 30, 30, 0, 5].map(|ms| sleep(Duration::from_millis(ms)))).await;
        assert_eq!(poll_once(reactor.sleep(Duration::MAX)).await, None);
    });
}

#[test]
fn no_wake_from_another_thread_is_lost() {
    on_each_kernel(async |_| {
        let ((questions, mut asked), (answers, mut answered)) = (mpsc::channel(1), mpsc::channel(1));
        thread::spawn(move || {
            while let Some(number) = asked.blocking_recv() {
                answers.blocking_send(number).unwrap();
            }
        });
        let rally = spawn(Priority::Data, async move {
            for number in 0..3000 {
                questions.send(number).await.unwrap();
                assert_eq!(answered.recv().await, Some(number));
            }
        });
        rally.await.unwrap();
    });
}

#[test]
fn the_waker_of_a_task_that_has_ended_does_nothing_on_any_thread() {
    on_each_kernel(async |reactor| {
        let own_waker = poll_fn(|cx| {
            cx.waker().wake_by_ref();
            Poll::Ready(cx.waker().clone())
        });
        let waker = spawn(Priority::Data, own_waker).await.unwrap();
        let polls = Rc::new(Cell::new(0));
        let counted = polls.clone();
        // It takes the other's place.
        let count = poll_fn(move |_| {
            counted.update(|polls| polls + 1);
            Poll::<()>::Pending
        });
        let _pending = spawn(Priority::Data, count);
        reactor.sleep(SLICE).await;
        waker.wake_by_ref();
        thread::spawn(move || waker.wake()).join().unwrap();
        reactor.sleep(SLICE).await;
        assert_eq!((polls.get(), reactor.tasks.are_idle()), (1, true));
    });
}

#[test]
fn a_shard_that_is_never_idle_still_has_timers_and_wakes() {
    on_each_kernel(async |reactor| {
        let is_over = Rc::new(Cell::new(false));
        let flag = is_over.clone();
        let busy = spawn(Priority::Data, toil(move |_| flag.get()));
        let (answer, result) = oneshot::channel();
        let waiting = spawn(Priority::Background, async move {
            reactor.sleep(Duration::from_millis(2)).await;
            thread::spawn(move || answer.send(()));
            is_over.set(result.await.is_ok());
        });
        waiting.await.unwrap();
        assert!(busy.await.unwrap() > 0);
    });
}

/// The turns that another task gets while a data task takes 2,000.
async fn turns_beside_data(first: Priority, then: Priority) -> usize {
    let is_over = Rc::new(Cell::new(false));
    let flag = is_over.clone();
    let other = spawn(first, async move {
        current().change_priority(then);
        toil(move |_| flag.get()).await
    });
    spawn(Priority::Data, toil(|turns| turns == 2000)).await.unwrap();
    is_over.set(true);
    other.await.unwrap()
}

#[test]
fn priorities_share_a_busy_shard_and_a_task_can_change_its_own() {
    // Time off the CPU is charged too, which on a crowded machine spoils single rounds.
    on_each_kernel(async |_| {
        let mut rounds = Vec::new();
        while rounds.len() < 50 && !rounds.last().is_some_and(|turns| (20..600).contains(turns)) {
            rounds.push(turns_beside_data(Priority::Data, Priority::Background).await);
        }
        assert!(rounds.len() < 50, "{rounds:?}");
        assert!((1990..2010).contains(&turns_beside_data(Priority::Background, Priority::Data).await));
    });
}

#[test]
fn an_operation_that_is_given_up_keeps_what_it_holds_until_it_completes() {
    on_each_kernel(async |reactor| {
        let ((reader, mut writer), mut buffer) = (std::io::pipe().unwrap(), vec![0; 4]);
        let entry = opcode::Read::new(Fd(reader.as_raw_fd()), buffer.as_mut_ptr(), 4).build();
        let (answer, mut result) = oneshot::channel();
        // SAFETY: the closure owns the buffer and the pipe.
        drop(unsafe { reactor.perform(entry, move |outcome| answer.send((outcome.unwrap(), buffer, reader))) });
        reactor.sleep(SLICE).await;
        assert_eq!(result.try_recv().err(), Some(oneshot::error::TryRecvError::Empty));
        writer.write_all(b"late").unwrap();
        let (len, buffer, _) = result.await.unwrap();
        assert_eq!((len, &buffer[..]), (4, &b"late"[..]));
    });
}

#[test]
fn more_operations_than_the_ring_holds_all_complete() {
    on_each_kernel(async |reactor| {
        // SAFETY: they refer to nothing.
        let all = (0..10_000).map(|_| unsafe { reactor.perform(opcode::Nop::new().build(), |it| it.unwrap()) });
        assert_eq!(join_all(all).await, vec![0; 10_000]);
    });
}

#[test]
fn a_socket_is_heard_each_time_and_closes_though_it_is_polled() {
    on_each_kernel(async |reactor| {
        let (mut socket, mut peer) = pair();
        let mut buffer = bytes::BytesMut::with_capacity(64);
        for round in 0..4 {
            let mut receive = poll_fn(|cx| socket.poll_receive(cx, &mut buffer, usize::MAX));
            assert!(poll_once(&mut receive).await.is_none());
            reactor.sleep(SLICE).await;
            if round < 3 {
                peer.write_all(&[round]).unwrap();
                receive.await.unwrap();
            }
        }
        drop(socket);
        let (answer, result) = oneshot::channel();
        thread::spawn(move || answer.send(peer.read(&mut [0]).unwrap()));
        assert_eq!((&buffer[..], result.await.unwrap()), (&[0, 1, 2][..], 0));
    });
}

#[test]
fn a_peer_that_has_closed_its_half_and_does_not_read_costs_few_polls() {
    on_each_kernel(async |reactor| {
        const LEN: usize = 32 << 20;
        let ((mut socket, mut peer), mut polls) = (pair(), 0);
        peer.shutdown(Shutdown::Write).unwrap();
        let mut sending = pin!(socket.send(Output::of_frame(vec![vec![7; LEN].into()]).unwrap()));
        let counted = poll_fn(|cx| {
            polls += 1;
            sending.as_mut().poll(cx).map(|_| panic!("the socket has no room for all that"))
        });
        future::or(counted, reactor.sleep(Duration::from_millis(100))).await;
        assert!(polls < 50, "{polls}");
        let reader = thread::spawn(move || peer.read_exact(&mut vec![0; LEN]));
        sending.await.unwrap();
        reader.join().unwrap().unwrap();
    });
}

#[test]
fn after_a_stall_all_that_has_arrived_is_seen_before_a_timeout() {
    on_each_kernel(async |reactor| {
        let (sockets, peers): (Vec<_>, Vec<_>) = (0..200).map(|_| pair()).unzip();
        let heard = Rc::new(Cell::new(0));
        for (mut socket, heard) in sockets.into_iter().zip(std::iter::repeat(heard.clone())) {
            spawn(Priority::Data, async move {
                let mut buffer = bytes::BytesMut::with_capacity(1);
                poll_fn(|cx| socket.poll_receive(cx, &mut buffer, 1)).await.unwrap();
                heard.update(|count| count + 1);
            });
        }
        reactor.sleep(Duration::from_millis(5)).await;
        let stall = async move {
            let mut timeout = pin!(reactor.sleep(Duration::from_millis(1)));
            assert!(poll_once(&mut timeout).await.is_none());
            peers.iter().for_each(|mut peer| peer.write_all(b"x").unwrap());
            thread::sleep(Duration::from_millis(20));
            let began = Instant::now();
            timeout.await;
            (heard.get(), began.elapsed())
        };
        let (heard, waited) = spawn(Priority::Control, stall).await.unwrap();
        // A crowded machine may use up the time that timers wait.
        assert!(heard == 200 || waited >= Duration::from_millis(30), "{heard} after {waited:?}");
    });
}
