//! One-off reads for the offline commands.
