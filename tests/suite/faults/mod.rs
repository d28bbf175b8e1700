//! Leadership, storage migration, and behaviour under faults.
