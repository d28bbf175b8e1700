//! Admission and conversion webhooks.
