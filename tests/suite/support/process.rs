//! Other programs, and programs in the background.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::NamedTempFile;

use super::wait::eventually;
use super::{Run, repository};

/// A program from `scripts/install-tools`, or else from `PATH`. It has no cluster.
pub(crate) fn tool(program: &str) -> Command {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let home = || Path::new(&variable("HOME").unwrap()).join(".cache");
    let cache = variable("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    let mut path = OsString::from(cache.join("hostcap/tools/bin:"));
    path.push(variable("PATH").unwrap_or_default());
    let mut command = Command::new(program);
    command.current_dir(repository()).env("PATH", path);
    command.env("KUBECONFIG", "/nonexistent/kubeconfig");
    command.env_remove("KUBERNETES_SERVICE_HOST");
    command
}

/// A program in the background, killed on drop. Its log is shown if the test fails.
pub(crate) struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::with_prefix("hostcap-log-").unwrap();
        let output = File::options().append(true).open(log.path()).unwrap();
        command.stdin(Stdio::null());
        command.stdout(output.try_clone().unwrap()).stderr(output);
        let child = command.spawn().unwrap();
        Self { child, log }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its stdout and stderr so far.
    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    #[track_caller]
    pub(crate) fn wait_for_log(&self, text: &str) {
        let what = format!("the log says {text:?}");
        eventually(&what, || self.log().contains(text));
    }

    /// Sends a signal by name: `TERM`, `KILL`, `STOP`, `CONT`.
    pub(crate) fn signal(&self, name: &str) {
        let kill = ["-c", r#"kill -s "$0" "$1""#, name, &self.id().to_string()];
        Run::of(Command::new("sh").args(kill)).exits(0);
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for it to end. There is no exit code if a signal ended it.
    #[track_caller]
    pub(crate) fn wait(&mut self) -> Option<i32> {
        eventually("the process ends", || !self.is_running());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- log of process {}\n{}", self.id(), self.log());
        }
    }
}

/// A loopback address that was free a moment ago, for a listener.
pub(crate) fn free_address() -> std::net::SocketAddr {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap()
}
