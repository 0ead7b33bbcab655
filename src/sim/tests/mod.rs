mod damaged_metadata;
mod damaged_segments;
mod fixture;
mod power_cuts;
mod reads;
mod rules;
mod simulator;
mod syncs;
