//! How old the collected hosts are that a result rests on.

use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use hostcap_compute::host::ReadTime;
use hostcap_compute::text::span;

/// A process prints one result, so its age is kept here, where no command can forget to state it.
static OLDEST_READ: Mutex<Option<ReadTime>> = Mutex::new(None);

/// Makes the result state the age of the oldest of these reads.
pub(crate) fn rest_on_reads(times: impl Iterator<Item = ReadTime>) {
    let mut oldest = OLDEST_READ.lock().unwrap_or_else(PoisonError::into_inner);
    *oldest = times.chain(*oldest).min();
}

/// As in `collected 3 hours ago`, once. `None` if no host says when it was read.
pub(crate) fn take_age() -> Option<String> {
    let oldest = (OLDEST_READ.lock().unwrap_or_else(PoisonError::into_inner)).take()?;
    let age = ReadTime::from(SystemTime::now()).since(oldest);
    Some(format!("collected {} ago", span(age)))
}
