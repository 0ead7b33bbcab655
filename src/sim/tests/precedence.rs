//! Cold reads beside writes, on a disk that serves one call at a time and in order.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;
use futures_util::future::join_all;

use super::fixture::{BULK, Machine, SMALL, fill, send_and_wait};
use crate::env::Clock;
use crate::sim::drive::Drive;
use crate::sim::executor::{Executor, Sim};
use crate::storage::ReadLimit;
use crate::storage::precedence::{Precedence, Writes};
use crate::types::Offset;

const KIB: usize = 1 << 10;
const WINDOW: usize = 1024 * KIB;
/// As many reads as eight partitions' consumers keep waiting.
const READERS: usize = 24;
const RUN_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Tally {
    read_bytes: Cell<usize>,
    written_bytes: Cell<usize>,
    write_times: RefCell<Vec<Duration>>,
}

fn service_time(len: usize) -> Duration {
    Duration::from_micros((len / KIB) as u64)
}

/// Each writer pauses for so long after each write.
fn run(writers: usize, write_len: usize, pause: Duration) -> Tally {
    run_on(1, writers, write_len, pause)
}

/// The first shard writes, and the last reads.
fn run_on(shards: usize, writers: usize, write_len: usize, pause: Duration) -> Tally {
    let mut executor = Executor::new(1, Drive::with_dirs(&[]));
    let (sim, shared, tally): (Sim, _, _) = (executor.sim.clone(), Arc::<Writes>::default(), Tally::default());
    let stores = Vec::from_iter((0..shards).map(|_| Precedence::new(shared.clone())));
    let busy_until = Cell::new(Duration::ZERO);
    let disk = async |len| {
        busy_until.set(busy_until.get().max(sim.now()) + service_time(len));
        sim.sleep(busy_until.get() - sim.now()).await;
    };
    let write = async |_| loop {
        let began = sim.now();
        stores[0].write(&sim, write_len, disk(write_len)).await;
        tally.write_times.borrow_mut().push(sim.now() - began);
        tally.written_bytes.update(|bytes| bytes + write_len);
        sim.sleep(pause).await;
    };
    let read = async |_| {
        sim.sleep(Duration::from_micros(1)).await;
        loop {
            stores[shards - 1].await_turn(&sim).await;
            stores[shards - 1].read(&sim, WINDOW, disk(WINDOW)).await;
            tally.read_bytes.update(|bytes| bytes + WINDOW);
        }
    };
    let load = async {
        futures_lite::future::zip(join_all((0..writers).map(write)), join_all((0..READERS).map(read))).await;
    };
    executor.run(or(sim.sleep(RUN_TIME), load));
    tally
}

#[test]
fn a_write_waits_for_one_read_at_most_on_whichever_shard() {
    for shards in [1, 2] {
        let tally = run_on(shards, 1, 64 * KIB, Duration::from_micros(700));
        let slowest = tally.write_times.borrow().iter().copied().max().unwrap();
        assert!(slowest <= service_time(WINDOW + 64 * KIB), "{slowest:?}");
        assert!(service_time(tally.read_bytes.get()) > RUN_TIME / 8, "{} bytes", tally.read_bytes.get());
    }
}

#[test]
fn readers_gain_on_writers_that_never_leave_a_gap() {
    let tally = run(8, 2 * WINDOW, Duration::ZERO);
    let (read, written) = (tally.read_bytes.get(), tally.written_bytes.get());
    assert!(read > written * 5 / 4 && read < written * 2, "{read} bytes read and {written} written");
}

#[test]
fn reads_have_the_whole_disk_once_writes_have_ceased() {
    let tally = run(1, 4 * KIB, RUN_TIME);
    assert!(service_time(tally.read_bytes.get()) > RUN_TIME * 19 / 20, "{} bytes", tally.read_bytes.get());
}

#[test]
fn a_follower_does_not_wait_as_a_client_does_even_for_the_same_windows() {
    let (mut machine, [id, _]) = Machine::with_topic("behind");
    machine.run(async |node| fill(node, &[BULK; 100]).await);
    let time_to_read = |as_client: bool, as_follower: bool| {
        machine.clone().run(async |node| {
            let (store, log, began) = (node.partitions.store(id), node.partitions.log(id), node.sim.now());
            let limit = ReadLimit { below: log.next_offset(), max_bytes: usize::MAX, at_least_one: true };
            let read = async |is_wanted: bool, is_client: bool| {
                let records = match (is_wanted, is_client) {
                    (false, _) => std::future::pending().await,
                    (true, true) => store.reader.read_for_client(&log, Offset(0), limit).await,
                    (true, false) => store.reader.read(&log, Offset(0), limit).await,
                };
                assert_eq!(records.unwrap().headers().count(), 100);
            };
            let produce = async {
                loop {
                    send_and_wait(node, id, SMALL).await;
                }
            };
            or(produce, or(read(as_client, true), read(as_follower, false))).await;
            node.sim.now() - began
        })
    };
    let (client, follower, both) = (time_to_read(true, false), time_to_read(false, true), time_to_read(true, true));
    assert!(follower.max(both) * 3 < client, "{client:?} for a client, {follower:?} for a follower, {both:?} for both");
}
