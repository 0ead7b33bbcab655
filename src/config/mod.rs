//! Settings: their names, types, defaults and files.
