//! Reads and changes a fleet, through a cluster's API or through ssh.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail};
use hostcap_compute::analysis::Action;
use hostcap_compute::analysis::maintain::{JobState, Reach, SavedPlan, Setback, Snapshot};
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::k8s::node::Node;
use hostcap_compute::platform::Definitions;
use hostcap_controller::maintain::Maintainer;
use hostcap_controller::read;
use hostcap_probe::remote::{Destination, Jobs, Options, collect_fleet};
use rayon::ThreadPool;
use rayon::prelude::*;
use tokio::runtime::Runtime;

use crate::cluster::ClusterArgs;
use crate::context::Context;

/// An sshd, such as a jump host's, starts to drop logins when ten are under way.
const LOGINS_AT_ONCE: usize = 10;

pub(super) struct Platform {
    pub(super) runtime: Runtime,
    plan: String,
    catalog: &'static Catalog,
    way: Way,
}

enum Way {
    Cluster(Maintainer),
    Ssh(Logins),
}

struct Logins {
    jobs: Jobs,
    hosts: BTreeMap<String, Destination>,
    threads: ThreadPool,
}

/// A plan is carried out in the context that it was made in, unless `--context` names another.
pub(super) fn cluster_of(reach: &Reach, flags: &ClusterArgs) -> ClusterArgs {
    match reach {
        Reach::Cluster { context } => flags.or_context(context.as_deref()),
        Reach::Ssh { .. } => flags.clone(),
    }
}

impl Platform {
    pub(super) fn connect(
        saved: &SavedPlan,
        run: &str,
        mut options: Options,
        context: &Context,
    ) -> Result<Self> {
        // Its thread notices signals while this one waits.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let way = match &saved.reach {
            Reach::Cluster { .. } => Way::Cluster(Maintainer::new(
                runtime.block_on(context.cluster.connect())?,
                run,
            )),
            Reach::Ssh { hosts } => {
                let destinations = hosts.iter().map(|(name, login)| {
                    let destination = Destination::of_login(name, login);
                    Ok((
                        name.clone(),
                        destination.with_context(|| format!("cannot reach {name} by ssh"))?,
                    ))
                });
                options.logins.clone_from(hosts);
                // A host that reboots may neither answer nor close its connections.
                options
                    .settings
                    .extend(["ConnectTimeout=30", "ServerAliveInterval=15"].map(str::to_owned));
                let (plan, run) = (saved.id.clone(), run.to_owned());
                Way::Ssh(Logins {
                    jobs: Jobs { plan, run, options },
                    hosts: destinations.collect::<Result<_>>()?,
                    threads: rayon::ThreadPoolBuilder::new()
                        .num_threads(LOGINS_AT_ONCE)
                        .build()?,
                })
            }
        };
        Ok(Self {
            runtime,
            plan: saved.id.clone(),
            catalog: context.catalog(),
            way,
        })
    }

    /// A host that does not answer may be in maintenance, and is claimed when it is first used.
    pub(super) fn claim(&self) -> Result<()> {
        let taken = match &self.way {
            Way::Cluster(cluster) => self.runtime.block_on(cluster.claim(&self.plan))?,
            Way::Ssh(ssh) => ssh
                .on_all(|host| ssh.jobs.claim(host).ok().flatten())
                .into_iter()
                .flatten()
                .next(),
        };
        match taken {
            None => Ok(()),
            Some(command) => bail!(
                "a copy of this plan has been begun elsewhere, and only the record beside that copy says how far it is; \
                 go on with that one, or give it up with: {command}"
            ),
        }
    }

    /// A claim that stays behind does no harm.
    pub(super) fn release(&self) {
        match &self.way {
            Way::Cluster(cluster) => drop(self.runtime.block_on(cluster.release(&self.plan))),
            Way::Ssh(ssh) => drop(ssh.on_all(|host| ssh.jobs.release(host))),
        }
    }

    pub(super) fn read(&self) -> Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        let mut definitions = Definitions::default();
        match &self.way {
            Way::Cluster(cluster) => {
                let nodes = self.runtime.block_on(read::nodes(cluster.client()))?;
                snapshot.hosts = nodes.into_iter().map(Node::into_host).collect();
                let found = self
                    .runtime
                    .block_on(read::kubevirt::definitions(cluster.client(), None))?;
                definitions = found.context("the cluster serves no kind of VM")?;
            }
            Way::Ssh(ssh) => {
                let hosts = Vec::from_iter(ssh.hosts.values().map(Some));
                for result in ssh
                    .threads
                    .install(|| collect_fleet(&hosts, &ssh.jobs.options, self.catalog, || {}))
                {
                    match result {
                        Ok(collected) => {
                            collected
                                .vms
                                .map(|it| definitions.add_inventory(it))
                                .transpose()?;
                            snapshot.hosts.push(collected.host);
                        }
                        Err(error) => snapshot.failed_reads.push(error.to_failed_read()),
                    }
                }
            }
        }
        if let Some(release) = self.catalog.stack().kubevirt {
            definitions.context.allow_for(release);
        }
        snapshot.workloads = definitions.into_workloads_and_pods()?;
        Ok(snapshot)
    }

    pub(super) fn act(&self, action: &Action) -> Result<(), Setback> {
        match &self.way {
            Way::Cluster(cluster) => self.runtime.block_on(cluster.act(action)),
            Way::Ssh(ssh) => ssh
                .place(action)
                .and_then(|(host, lines)| ssh.jobs.run(host, lines))
                .map_err(Setback::Passing),
        }
    }

    pub(super) fn launch(&mut self, job: &str, action: &Action) -> Result<(), String> {
        match &mut self.way {
            Way::Cluster(cluster) => self
                .runtime
                .block_on(cluster.launch(job, action))
                .map_err(|it| it.to_string()),
            Way::Ssh(ssh) => ssh
                .place(action)
                .and_then(|(host, lines)| ssh.jobs.launch(host, job, lines)),
        }
    }

    pub(super) fn poll(&mut self, job: &str, action: &Action) -> Result<JobState, String> {
        match &mut self.way {
            Way::Cluster(cluster) => self
                .runtime
                .block_on(cluster.poll(job, action))
                .map_err(|it| it.to_string()),
            Way::Ssh(ssh) => ssh
                .place(action)
                .and_then(|(host, _)| ssh.jobs.poll(host, job)),
        }
    }

    pub(super) fn cancel(&self, job: &str, action: &Action) -> Result<(), String> {
        match &self.way {
            Way::Cluster(cluster) => self
                .runtime
                .block_on(cluster.cancel(job, action))
                .map_err(|it| it.to_string()),
            Way::Ssh(_) => Err("a host has no queue".to_owned()),
        }
    }
}

impl Logins {
    fn on_all<T: Send>(&self, ask: impl Fn(&Destination) -> T + Sync) -> Vec<T> {
        self.threads
            .install(|| self.hosts.par_iter().map(|(_, host)| ask(host)).collect())
    }

    fn place<'a>(&self, action: &'a Action) -> Result<(&Destination, &'a str), String> {
        let Action::Shell { host, lines } = action else {
            return Err("that needs a cluster, and the plan's hosts are reached by ssh".to_owned());
        };
        Ok((
            self.hosts
                .get(host)
                .ok_or_else(|| format!("the plan has no login for {host}"))?,
            lines,
        ))
    }
}
