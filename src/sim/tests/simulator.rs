//! The simulator is as harsh as the other tests rely on it to be.

use std::collections::BTreeSet;
use std::path::Path;

use futures_util::future::{join, join_all};

use crate::env::{Disk, File, Frozen, Signal};
use crate::sim::contents::Luck;
use crate::sim::drive::Drive;
use crate::sim::executor::{Executor, Sim};

fn run(seed: u64, script: impl AsyncFnOnce(&Sim)) -> Drive {
    let mut executor = Executor::new(seed, Drive::with_dirs(&["/d".into()]));
    let sim = executor.sim.clone();
    executor.run(script(&sim));
    sim.device().drive.borrow().clone()
}

fn outcomes<T: Ord>(drive: &Drive, look: impl Fn(&Drive) -> T) -> BTreeSet<T> {
    let outcome = |seed| {
        let mut drive = drive.clone();
        drive.cut_power(Luck::from_seed(seed));
        look(&drive)
    };
    (0..500).map(outcome).collect()
}

fn block(sim: &Sim, byte: u8) -> Frozen {
    sim.freeze(vec![byte; 4096])
}

#[test]
fn a_synced_write_protects_its_own_blocks_and_no_others() {
    let path = Path::new("/d/f");
    let drive = run(0, async |sim| {
        let file = sim.create(path).await.unwrap();
        sim.sync_dir(Path::new("/d")).await.unwrap();
        file.write(0, &block(sim, 1)).await.unwrap();
        file.write_synced(4096, &block(sim, 2)).await.unwrap();
        file.allocate(3 * 4096).await.unwrap();
    });
    let seen = outcomes(&drive, |drive| {
        let file = drive.read(path).unwrap();
        assert!(file[4096..8192] == [2; 4096] && file.chunks(512).all(|sector| sector == [sector[0]; 512]));
        (file[0], file[512], file.len())
    });
    assert_eq!(seen.len(), 8);
}

#[test]
fn each_name_is_kept_or_lost_alone_and_a_rename_is_atomic() {
    let drive = run(0, async |sim| {
        sim.create(Path::new("/d/a")).await.unwrap();
        sim.sync_dir(Path::new("/d")).await.unwrap();
        sim.rename(Path::new("/d/a"), Path::new("/d/b")).await.unwrap();
        sim.create_dir(Path::new("/d/c")).await.unwrap();
    });
    let names = |drive: &Drive| drive.list(Path::new("/d")).unwrap().into_iter().map(|e| e.name).collect::<String>();
    assert_eq!(Vec::from_iter(outcomes(&drive, names)), ["a", "ac", "b", "bc"]);
}

#[test]
fn a_recursive_remove_is_not_atomic() {
    let dir = Path::new("/d");
    let drive = run(0, async |sim| {
        join_all(["/d/a", "/d/b"].map(|name| sim.create(Path::new(name)))).await;
        sim.sync_dir(dir).await.unwrap();
        sim.remove(dir).await.unwrap();
    });
    let left = outcomes(&drive, |drive| drive.list(dir).ok().map(|entries| entries.len()));
    assert_eq!(Vec::from_iter(left), [None, Some(0), Some(1), Some(2)]);
}

#[test]
fn concurrent_io_completes_in_either_order() {
    let first_done = |seed| {
        let mut first = None;
        run(seed, async |sim| {
            join_all(["/d/a", "/d/b"].map(|name| sim.create(Path::new(name)))).await;
            first = Some(sim.device().trace.borrow()[0].path.clone());
        });
        first
    };
    assert_eq!((0..20).map(first_done).collect::<BTreeSet<_>>().len(), 2);
}

#[test]
#[should_panic(expected = "two writes in flight")]
fn two_writes_in_flight_to_one_block_panic() {
    run(0, async |sim| {
        let (file, data) = (sim.create(Path::new("/d/f")).await.unwrap(), block(sim, 1));
        let _ = join(file.write_synced(0, &data), file.write(0, &data)).await;
    });
}

#[test]
#[should_panic(expected = "unaligned")]
fn unaligned_io_panics() {
    run(0, async |sim| drop(sim.create(Path::new("/d/f")).await.unwrap().read(512, 4096).await));
}

#[test]
#[should_panic(expected = "hung")]
fn a_hang_panics() {
    run(0, async |_| Signal::default().until(|| false).await);
}
