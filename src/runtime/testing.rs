//! A reactor for tests and fuzzing, with sockets and nothing else.

use glommio::{LocalExecutor, LocalExecutorBuilder};

use super::{IO_MEMORY, readiness};

thread_local! {
    // Never dropped, as in the broker.
    static EXECUTOR: &'static LocalExecutor = {
        let executor = LocalExecutorBuilder::default().io_memory(IO_MEMORY).make().expect("io_uring is allowed");
        let watch = readiness::open().expect("epoll is allowed");
        executor.run(async { drop(glommio::spawn_local(watch).detach()) });
        Box::leak(Box::new(executor))
    };
}

pub fn with_sockets<T>(work: impl Future<Output = T>) -> T {
    EXECUTOR.with(|executor| executor.run(work))
}
