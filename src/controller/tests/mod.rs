mod brokers;
mod churn;
mod elections;
mod fixture;
mod formats;
mod isr;
mod placement;
mod topics;
