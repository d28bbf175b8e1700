//! Sizing policies.
