//! Collects a host and its VMs through a script. The script goes to the host's `sh` on standard
//! input, over SSH or on this machine, so nothing is installed or written there.

mod address;
mod cluster_rules;
mod destination;
mod disks;
mod host;
mod inventory;
mod job;
mod libvirt;
mod refusal;
mod secrets;
mod snapshot;
#[cfg(test)]
mod tests;
mod transcript;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

pub use destination::{Destination, InvalidDestination};
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::{FailedRead, Host, Login, VmInventory};
use inventory::Roll;
pub use job::Jobs;
pub use snapshot::collect_fleet;
use transcript::Transcript;

use crate::decode::kvm::ASKED_CAPABILITIES;
use crate::decode::system::Files as _;
use crate::decode::system::proxmox_quorum::Members;
use crate::live::subprocess::{self, Failure};

/// How to reach hosts, beyond the user's own SSH configuration, and what to read there.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The configuration file for `ssh -F`.
    pub config: Option<PathBuf>,
    /// Settings, each for one `ssh -o`.
    pub settings: Vec<String>,
    /// Runs the script through `sudo -n`.
    pub sudo: bool,
    /// How long to wait for one host, connecting included.
    pub timeout: Duration,
    /// Where the host's file system is mounted, as the script sees it.
    pub root: String,
    /// The libvirt to ask on the host. Without it, the system's is asked if its socket is there.
    pub libvirt_uri: Option<String>,
    /// Whether to read the host's VMs.
    pub vms: bool,
    /// Whether [`collect_fleet`] also reads the other nodes of each Proxmox node's cluster.
    pub all_nodes: bool,
    /// How some hosts, by name, were read before. That takes the place of `root` and `libvirt_uri`.
    pub logins: BTreeMap<String, Login>,
}

impl Options {
    fn for_host(&self, destination: Option<&Destination>) -> Self {
        let login = destination.and_then(|it| self.logins.get(it.name()));
        Self {
            config: self.config.clone(),
            settings: self.settings.clone(),
            sudo: self.sudo || login.is_some_and(|it| it.sudo),
            root: (login.and_then(|it| it.root.clone())).unwrap_or_else(|| self.root.clone()),
            libvirt_uri: login
                .and_then(|it| it.libvirt.clone())
                .or_else(|| self.libvirt_uri.clone()),
            logins: BTreeMap::new(),
            ..*self
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            config: None,
            settings: Vec::new(),
            sudo: false,
            timeout: Duration::from_secs(60),
            root: "/".to_owned(),
            libvirt_uri: None,
            vms: true,
            all_nodes: false,
            logins: BTreeMap::new(),
        }
    }
}

/// Why a host could not be collected.
#[derive(Debug, thiserror::Error)]
#[error("{host}: {cause}")]
pub struct Error {
    host: String,
    /// The name that the host's report would have.
    name: String,
    cause: String,
}

impl Error {
    /// The mark that stands for the host in a collected folder.
    pub fn to_failed_read(&self) -> FailedRead {
        FailedRead::new(&self.name, SystemTime::now().into(), &self.cause)
    }
}

/// What the script is asked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Question<'q> {
    Everything,
    /// Only which VMs the host has, and what lies under the paths on these lines.
    RollCall(&'q str),
}

/// All that one run of the script found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Collected {
    /// The host.
    pub host: Host,
    /// Its VMs; `None` if they were not asked for, or if it has neither Proxmox nor libvirt.
    pub vms: Option<VmInventory>,
    roll: Roll,
    /// The address of each node of its Proxmox cluster.
    members: BTreeMap<String, Option<String>>,
}

impl Collected {
    /// Collects one host over SSH, under the name that it was reached by. It blocks.
    pub fn over_ssh(
        destination: &Destination,
        options: &Options,
        catalog: &Catalog,
    ) -> Result<Self, Error> {
        Self::read(Some(destination), options, catalog)
    }

    fn read(
        destination: Option<&Destination>,
        options: &Options,
        catalog: &Catalog,
    ) -> Result<Self, Error> {
        let name = destination.map(Destination::name);
        let answer = ask(destination, Question::Everything, options);
        let read = answer.and_then(|(out, mark)| Self::of_transcript(&out, &mark, name, catalog));
        let mut collected = read.map_err(|cause| Error {
            host: destination.map_or("this host".to_owned(), ToString::to_string),
            name: name.map_or_else(|| local_name(options), str::to_owned),
            cause,
        })?;
        collected.vms.take_if(|_| !options.vms);
        if let Some(inventory) = &mut collected.vms {
            inventory.login = Some(Login {
                destination: destination.map(ToString::to_string),
                sudo: options.sudo,
                libvirt: options.libvirt_uri.clone(),
                root: Some(options.root.clone()).filter(|root| root != "/"),
            });
        }
        collected.stamp();
        Ok(collected)
    }

    /// Records that the host is in this state now.
    fn stamp(&mut self) {
        self.host.read_at = Some(SystemTime::now().into());
        if let Some(inventory) = &mut self.vms {
            inventory.read_at = self.host.read_at;
        }
    }

    /// Reads what the script printed. It is public only for the fuzzer.
    #[doc(hidden)]
    pub fn of_transcript(
        output: &str,
        mark: &str,
        name: Option<&str>,
        catalog: &Catalog,
    ) -> Result<Self, String> {
        let transcript = Transcript::parse(output, mark)?;
        let mut record = host::read(&transcript, catalog)?;
        record.name = name.map_or_else(|| plain_name(&record.name), str::to_owned);
        let (vms, roll) = (inventory::read(&transcript, &record), Roll::of(&transcript));
        let members = transcript
            .read("etc/pve/.members")
            .ok()
            .and_then(|it| serde_json::from_str::<Members>(&it).ok());
        let members = members.into_iter().flat_map(|it| it.nodelist);
        Ok(Self {
            members: members.map(|(name, member)| (name, member.ip)).collect(),
            host: record,
            vms,
            roll,
        })
    }
}

/// A host's name becomes a file's, so it must be as plain as a destination's.
fn plain_name(host_name: &str) -> String {
    match host_name.parse::<Destination>() {
        Ok(plain) => plain.name().to_owned(),
        Err(InvalidDestination) => "localhost".to_owned(),
    }
}

fn local_name(options: &Options) -> String {
    let file = Path::new(&options.root).join("proc/sys/kernel/hostname");
    plain_name(std::fs::read_to_string(file).unwrap_or_default().trim())
}

/// Runs the script over SSH or on this machine. Returns its output, and the mark of its records.
fn ask(
    destination: Option<&Destination>,
    question: Question,
    options: &Options,
) -> Result<(String, String), String> {
    let (mark, options) = (new_mark(), &options.for_host(destination));
    let capabilities = ASKED_CAPABILITIES.map(|id| id.to_string()).join(" ");
    // A program that hangs must leave time for the other reads.
    let seconds = (options.timeout.as_secs() / 4).max(1).to_string();
    let paths = match question {
        Question::Everything => "",
        Question::RollCall(paths) => paths,
    };
    let variables = [
        ("mark", &*mark),
        ("root", &options.root),
        ("uri", options.libvirt_uri.as_deref().unwrap_or_default()),
        ("with_vms", if options.vms { "true" } else { "false" }),
        ("roll_call", &(question != Question::Everything).to_string()),
        ("paths", paths),
        ("paths_source", include_str!("paths.sh")),
        ("seconds", &seconds),
        ("capabilities", &capabilities),
        ("perl_source", include_str!("kvm.pl")),
        ("python_source", include_str!("kvm.py")),
    ];
    let output = run_script(destination, &variables, include_str!("remote.sh"), options)?;
    Ok((output, mark))
}

/// No file and no login message can hold a mark that is drawn anew each time.
fn new_mark() -> String {
    format!("hostcap-{:016x}", RandomState::new().hash_one(0))
}

/// Runs a script under the lines that set its variables.
fn run_script(
    destination: Option<&Destination>,
    variables: &[(&str, &str)],
    source: &str,
    options: &Options,
) -> Result<String, String> {
    let mut script = String::new();
    for (name, value) in variables {
        let value = shlex::try_quote(value).map_err(|_| format!("the {name} has a NUL byte"))?;
        script += &format!("{name}={value}\n");
    }
    let mut shell = destination.map_or_else(|| local_shell(options), |it| ssh(it, options));
    subprocess::run(&mut shell, &(script + source), options.timeout).map_err(
        |failure| match failure {
            Failure::Refused(errors) => refusal::cause_in(&errors).to_owned(),
            failure => failure.to_string(),
        },
    )
}

fn local_shell(options: &Options) -> Command {
    let mut shell = Command::new(if options.sudo { "sudo" } else { "sh" });
    if options.sudo {
        shell.args(["-n", "sh"]);
    }
    shell
}

/// As [`Collected::over_ssh`], with only the [`Host`].
pub fn collect(
    destination: &Destination,
    options: &Options,
    catalog: &Catalog,
) -> Result<Host, Error> {
    let options = Options {
        vms: false,
        ..options.clone()
    };
    Ok(Collected::over_ssh(destination, &options, catalog)?.host)
}

fn ssh(destination: &Destination, options: &Options) -> Command {
    let mut ssh = Command::new("ssh");
    if let Some(config) = &options.config {
        ssh.arg("-F").arg(config);
    }
    // The first value of a setting wins. Prompts from many hosts at once could not be answered.
    let ours = [
        "BatchMode=yes",
        "ClearAllForwardings=yes",
        "RemoteCommand=none",
    ];
    for setting in options.settings.iter().map(String::as_str).chain(ours) {
        ssh.args(["-o", setting]);
    }
    ssh.args(["-T", "-a", "-x", "--", &destination.to_string()]);
    ssh.arg(if options.sudo { "sudo -n sh" } else { "sh" });
    ssh
}
