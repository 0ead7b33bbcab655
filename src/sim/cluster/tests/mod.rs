mod clients;
mod disks;
mod failover;
mod fixture;
mod moves;
mod quorum;
mod sweep;
mod transactions;
