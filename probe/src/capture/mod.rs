//! Captured files, recognised by content.
