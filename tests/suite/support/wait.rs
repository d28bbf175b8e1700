//! Waiting for what happens in other processes.

use std::fmt::Debug;
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs a future for a test that is not async.
pub(crate) fn block_on<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    let (sender, receiver) = mpsc::channel();
    RUNTIME.spawn(async move { sender.send(future.await).is_ok() });
    receiver.recv_timeout(PATIENCE).unwrap()
}

#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    assert!(poll(&mut holds), "timed out waiting until {what}");
}

/// Waits until `read` gives `expected`, and shows the last value if it never does.
#[track_caller]
pub(crate) fn eventually_eq<T: PartialEq<E> + Debug, E: Debug>(
    mut read: impl FnMut() -> T,
    expected: E,
) {
    if !poll(&mut || read() == expected) {
        assert_eq!(read(), expected, "timed out waiting");
    }
}

fn poll(holds: &mut dyn FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !holds() {
        if started.elapsed() > PATIENCE {
            return false;
        }
        let pause = started.elapsed() / 4;
        std::thread::sleep(pause.clamp(Duration::from_millis(20), Duration::from_millis(500)));
    }
    true
}
