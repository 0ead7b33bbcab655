mod power_cuts;
mod syncs;
