//! Version agreement and storage migration.
