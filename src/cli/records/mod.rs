//! Records on the command line: `bobbin produce`, `bobbin consume`, and the forms in which records are shown.

pub mod consume;
pub mod internal;
pub mod json;
pub mod produce;
