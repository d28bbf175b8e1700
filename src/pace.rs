//! The flags for the estimate of a maintenance window.

use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use hostcap_compute::analysis::Pace;
use hostcap_controller::runtime::parse_duration;

#[derive(clap::Args)]
pub(crate) struct PaceArgs {
    /// For the estimate: the speed of each host's link for migrations, in Gbit/s
    #[arg(long, value_name = "GBITS", default_value = "10", value_parser = megabits)]
    link_speed: NonZeroU64,

    /// For the estimate: how long a host's own maintenance takes, such as 45m or 1h30m
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = time_with_unit)]
    host_time: Duration,

    /// The most moves that leave one host together [default: KubeVirt's limit, and elsewhere 1]
    #[arg(long, value_name = "N")]
    parallel: Option<NonZeroUsize>,
}

impl PaceArgs {
    pub(crate) fn pace(&self) -> Pace {
        Pace {
            megabits_per_second: self.link_speed,
            host_seconds: self.host_time.as_secs(),
            parallel: self.parallel,
        }
    }
}

/// A bare number would be seconds, and is more likely meant as minutes.
fn time_with_unit(text: &str) -> Result<Duration> {
    ensure!(
        text == "0" || text.parse::<f64>().is_err(),
        "it needs a unit, as in {text}m"
    );
    Ok(parse_duration(text)?)
}

/// Reads Gbit/s, as in `2.5` or `25G`.
fn megabits(text: &str) -> Result<NonZeroU64> {
    let gigabits = text.trim_end_matches(['G', 'g']).parse::<f64>().ok();
    let megabits = gigabits.and_then(|it| format!("{:.0}", it * 1000.0).parse().ok());
    megabits.context("it must be a number of Gbit/s, such as 25 or 2.5")
}
