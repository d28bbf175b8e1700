//! The flags that say how ssh reaches hosts.

use std::path::PathBuf;

use hostcap_probe::remote::Options;

// A doc comment here would become a command's help.
#[derive(clap::Args)]
pub(crate) struct SshArgs {
    /// Work on the hosts through `sudo -n`, for an account that may not read /dev/kvm or the VMs
    #[arg(long)]
    sudo: bool,

    /// An ssh configuration file to use instead of your own
    #[arg(short = 'F', long, value_name = "FILE")]
    ssh_config: Option<PathBuf>,

    /// A setting for `ssh -o`; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    ssh_option: Vec<String>,
}

impl SshArgs {
    pub(crate) fn options(&self) -> Options {
        let mut options = Options::default();
        options.config.clone_from(&self.ssh_config);
        options.settings.clone_from(&self.ssh_option);
        options.sudo = self.sudo;
        options
    }
}
