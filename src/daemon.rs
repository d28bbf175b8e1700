//! The flags and start-up that `agent` and `controller` share.

use std::io::{IsTerminal, stderr};
use std::net::SocketAddr;

use anyhow::{Result, anyhow, bail};
use hostcap_controller::runtime::{Metrics, Process, Readiness, Shutdown};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

use crate::context::block_on;

#[derive(clap::Args)]
#[command(next_help_heading = "Logs and health")]
pub(crate) struct DaemonArgs {
    /// Serve /healthz, /readyz and /metrics on this address, such as 127.0.0.1:8080
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,

    /// How to write logs, which go to stderr
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,

    /// off, error, warn, info, debug or trace; RUST_LOG overrides it, module by module
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl DaemonArgs {
    /// Runs `work` with logs, signals and the listener set up. It must make its readiness gates
    /// before it first waits, and return soon after a shutdown is requested.
    pub(crate) fn run<T>(&self, work: impl AsyncFnOnce(Process) -> Result<T>) -> Result<T> {
        self.start_logs()?;
        block_on(async {
            let (shutdown, second_signal) = Shutdown::on_signals()?;
            let process = Process {
                shutdown,
                readiness: Readiness::default(),
                metrics: Metrics::default(),
            };
            if let Some(address) = self.listen {
                process.serve_health(address).await?;
            }
            tokio::select! {
                result = work(process) => result,
                () = second_signal => bail!("stopped at once by a second signal"),
            }
        })
    }

    fn start_logs(&self) -> Result<()> {
        // The libraries log each failure that we report ourselves.
        let filter = EnvFilter::try_from_default_env()
            .unwrap_or_else(|_| EnvFilter::new(format!("hostcap={}", self.log_level)));
        let logs = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(stderr)
            .with_target(false)
            .log_internal_errors(false);
        let colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        match self.log_format {
            LogFormat::Text => logs.with_ansi(colour).try_init(),
            LogFormat::Json => logs.json().flatten_event(true).try_init(),
        }
        .map_err(|cause| anyhow!("cannot set up logging: {cause}"))
    }
}
