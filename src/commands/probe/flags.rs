//! The flags that `probe` shares with `agent` and `collect`.

use std::path::PathBuf;
use std::time::Duration;

use hostcap_compute::host::labels::LabelOptions;
use hostcap_probe::live;

// Where a live probe looks.
#[derive(Clone, clap::Args)]
#[group(id = "sources")]
pub(crate) struct SourceArgs {
    /// Where the host's /proc, /sys and /dev are mounted
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,

    /// Also read libvirt's answers from the files of KubeVirt's labeller in this directory
    #[arg(long, value_name = "DIR")]
    libvirt_dir: Option<PathBuf>,

    /// Also ask this libvirt, through virsh
    #[arg(long, value_name = "URI", conflicts_with = "libvirt_dir")]
    libvirt: Option<String>,

    /// How long to wait for libvirt
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    libvirt_timeout: Duration,
}

impl SourceArgs {
    pub(crate) fn options(&self) -> live::Options {
        let mut options = live::Options::default();
        options.root.clone_from(&self.root);
        options.libvirt_dir.clone_from(&self.libvirt_dir);
        options.libvirt_uri.clone_from(&self.libvirt);
        options.timeout = self.libvirt_timeout;
        options
    }
}

// The parts of KubeVirt's configuration that change its labels.
#[derive(Clone, clap::Args)]
pub(crate) struct LabelArgs {
    /// Models that get no label, in place of KubeVirt's default list
    #[arg(long, value_name = "MODEL,...", value_delimiter = ',')]
    obsolete_cpu_models: Vec<String>,
}

impl LabelArgs {
    pub(crate) fn options(&self) -> LabelOptions {
        let names = self.obsolete_cpu_models.iter().map(|name| name.trim());
        let mut options = LabelOptions::default();
        options.obsolete_models = names.filter(|n| !n.is_empty()).map(Into::into).collect();
        options
    }
}

pub(crate) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = hostcap_controller::runtime::parse_duration(text).ok();
    (duration.filter(|duration| !duration.is_zero())).ok_or("give a time above 0, such as 30 or 5m")
}
