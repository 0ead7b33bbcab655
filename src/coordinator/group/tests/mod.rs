mod churn;
mod classic;
mod clients;
mod consumer;
mod fixture;
mod growth;
mod memory;
mod offsets;
mod pending;
mod replicas;

thread_local! {
    pub static VISITS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}
