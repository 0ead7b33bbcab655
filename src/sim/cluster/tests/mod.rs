mod clients;
mod failover;
mod fixture;
mod quorum;
mod sweep;
mod transactions;
