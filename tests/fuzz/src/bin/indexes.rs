#![no_main]
bobbin_fuzz::fuzz!(INDEXES);
