//! Reading captured files.
