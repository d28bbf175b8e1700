use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ArgGroup;
use hostcap_compute::class::{KIND, Version};
use hostcap_controller::crd::Endpoint;
use hostcap_controller::replica::{
    Cleanup, ManagedCrd, Replica, Webhooks, apply_classes, clean_up,
};
use hostcap_controller::runtime::parse_duration;
use hostcap_controller::tls::{CaBundleTargets, CertificateSource};
use hostcap_controller::vms::VmWatch;
use hostcap_probe::input::manifest;

use super::crd;
use crate::Outcome;
use crate::context::Context;
use crate::daemon::DaemonArgs;

const EXAMPLES: &str = "\
Examples:
  hostcap controller                  keep statuses true in the current kubeconfig context
  hostcap controller --manage-crd     install or upgrade the CRD first
  hostcap controller --watch-vms --listen 127.0.0.1:8080
                                      also say, in /metrics and Events, which VMs cannot migrate
  hostcap controller --leader-elect --listen 127.0.0.1:8080
  hostcap controller --webhook-listen 127.0.0.1:8443 --tls-secret hostcap-tls --tls-name 127.0.0.1
  hostcap controller --cleanup        after an uninstall: release every class's finalizer";

const APPLY_PATIENCE: Duration = Duration::from_secs(600);
const VMS: &str = "Running VMs";
const ELECTION: &str = "Replicas";
const WEBHOOKS: &str = "Webhooks";
const CRD: &str = "The CRD";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_override_self = true)]
#[command(group = ArgGroup::new("tls").args(["tls_secret", "tls_dir"]))]
#[command(group = ArgGroup::new("tls_use").args(["webhook_listen", "cleanup"]))]
#[command(group = ArgGroup::new("conversion").args(["conversion_service", "conversion_url"])
    .requires_all(["manage_crd", "webhook_listen"]))]
pub(crate) struct Args {
    /// Freeze a Discovery class only once its features have held for this long
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse_duration)]
    settle: Duration,

    /// Run even where Deckhouse owns the CRD, and so writes the statuses too
    #[arg(long)]
    force: bool,

    /// Instead of running, undo what controllers leave behind: finalizers, the CRD's conversion
    /// webhook, the Leases and the Secret. No class is deleted
    #[arg(long)]
    cleanup: bool,

    /// Instead of running, apply the classes in this file, waiting up to ten minutes for a
    /// controller to provide the CRD and the webhooks
    #[arg(long, value_name = "FILE", conflicts_with = "cleanup")]
    apply_classes: Vec<PathBuf>,

    /// Keep metrics and Events on whether each running VM can migrate, and each node be drained.
    /// It needs no class, and runs beside Deckhouse's controller
    #[arg(long, help_heading = VMS)]
    watch_vms: bool,

    /// Leave out the series that name a VM; the totals and the Events stay
    #[arg(long, requires = "watch_vms", help_heading = VMS)]
    no_per_vm_metrics: bool,

    /// Write only while holding a Lease, so that several replicas can run
    #[arg(long, help_heading = ELECTION)]
    leader_elect: bool,

    /// The name of that Lease
    #[arg(long, value_name = "NAME", default_value = "hostcap-controller", help_heading = ELECTION)]
    lease_name: String,

    /// How long a silent leader keeps the Lease; it stops writing after two thirds of this
    #[arg(long, value_name = "DURATION", default_value = "15s", help_heading = ELECTION)]
    #[arg(value_parser = at_least::<1>)]
    lease_duration: Duration,

    /// Where the Leases and the Secret are [default: the context's or the pod's]
    #[arg(long, value_name = "NAME", env = "POD_NAMESPACE", help_heading = ELECTION)]
    namespace: Option<String>,

    /// This replica's name in Leases and events
    #[arg(long, value_name = "NAME", env = "POD_NAME", default_value = "hostcap")]
    #[arg(help_heading = ELECTION)]
    identity: String,

    /// Serve the admission and conversion webhooks on this address
    #[arg(long, value_name = "ADDRESS", requires = "tls", help_heading = WEBHOOKS)]
    webhook_listen: Option<SocketAddr>,

    /// Make and rotate certificates, and keep them in this Secret
    #[arg(long, value_name = "NAME", requires = "tls_use", help_heading = WEBHOOKS)]
    tls_secret: Option<String>,

    /// A DNS name or IP address that those certificates are for; may be repeated
    #[arg(long, value_name = "HOST", requires = "tls_secret", help_heading = WEBHOOKS)]
    #[arg(value_parser = host)]
    tls_name: Vec<String>,

    /// How long each of those certificates is valid; it is replaced after two thirds of this
    #[arg(long, value_name = "DURATION", default_value = "2160h", help_heading = WEBHOOKS)]
    #[arg(value_parser = at_least::<10>)]
    tls_lifetime: Duration,

    /// Read tls.crt, tls.key and ca.crt from this folder instead, and follow their changes
    #[arg(long, value_name = "DIR", requires = "webhook_listen", help_heading = WEBHOOKS)]
    tls_dir: Option<PathBuf>,

    /// Keep the CA bundle in this ValidatingWebhookConfiguration, and the rule of its class webhook
    /// unless Deckhouse owns the CRD; may be repeated
    #[arg(long, value_name = "NAME", requires = "webhook_listen", help_heading = WEBHOOKS)]
    validating_webhook: Vec<String>,

    /// Keep the CA bundle in this MutatingWebhookConfiguration; may be repeated
    #[arg(long, value_name = "NAME", requires = "webhook_listen", help_heading = WEBHOOKS)]
    mutating_webhook: Vec<String>,

    /// Go on serving webhooks for this long after SIGTERM, while callers are rerouted
    #[arg(long, value_name = "DURATION", default_value = "0", help_heading = WEBHOOKS)]
    #[arg(value_parser = parse_duration)]
    shutdown_delay: Duration,

    /// Install or upgrade the CRD at start-up, unless Deckhouse owns it
    #[arg(long, help_heading = CRD)]
    manage_crd: bool,

    /// Serve v1alpha2 as well, converting through port 443 of this Service in our namespace
    #[arg(long, value_name = "NAME", help_heading = CRD)]
    conversion_service: Option<String>,

    /// Serve v1alpha2 as well, converting through this address
    #[arg(long, value_name = "https://HOST:PORT", value_parser = crd::url, help_heading = CRD)]
    conversion_url: Option<Endpoint>,

    /// The version in which classes are stored: v1alpha2 or v1alpha3 (the default)
    #[arg(long, value_name = "VERSION", requires = "conversion", help_heading = CRD)]
    #[arg(value_parser = crd::version)]
    storage_version: Option<Version>,

    #[command(flatten)]
    daemon: DaemonArgs,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    ensure!(
        args.cleanup || args.tls_secret.is_none() || !args.tls_name.is_empty(),
        "--tls-secret needs --tls-name: the name by which the API server calls the webhooks"
    );
    let classes = manifest::read(&args.apply_classes, &[KIND])?;
    let classes: Vec<_> = classes.into_iter().map(|found| found.value).collect();
    args.daemon.run(async |daemon| {
        let starting = daemon.readiness.gate("start-up");
        let client = context.cluster.connect().await?;
        let namespace = args.namespace.as_deref().unwrap_or(client.namespace());
        if args.cleanup {
            let cleanup = args.to_cleanup(namespace);
            let work = clean_up(&client, &cleanup);
            let finished = daemon.shutdown.unless_requested(work).await.transpose()?;
            ensure!(finished.is_some(), "interrupted; run it again to finish");
        } else if !args.apply_classes.is_empty() {
            let work = apply_classes(&client, &classes, APPLY_PATIENCE);
            let finished = daemon.shutdown.unless_requested(work).await.transpose()?;
            ensure!(finished.is_some(), "interrupted; run it again to finish");
        } else {
            starting.open();
            let replica = args.to_replica(namespace, context);
            replica.run(&client, &daemon).await?;
        }
        Ok(Outcome::Yes)
    })
}

impl Args {
    fn to_cleanup(&self, namespace: &str) -> Cleanup {
        Cleanup {
            namespace: namespace.to_owned(),
            lease: self.lease_name.clone(),
            secret: self.tls_secret.clone(),
            // Long enough for the report of a killed replica to expire.
            patience: self.lease_duration * 8,
        }
    }

    fn to_replica(&self, namespace: &str, context: &Context) -> Replica {
        let service = |name| Endpoint::Service {
            namespace: namespace.to_owned(),
            name,
            port: 443,
        };
        let service = self.conversion_service.clone().map(service);
        let conversion = service.or_else(|| self.conversion_url.clone());
        Replica {
            catalog: context.catalog(),
            namespace: namespace.to_owned(),
            name: self.identity.clone(),
            settle: self.settle,
            force: self.force,
            lease: self.leader_elect.then(|| self.lease_name.clone()),
            lease_duration: self.lease_duration,
            webhooks: self.to_webhooks(conversion.is_some()),
            crd: self.manage_crd.then(|| ManagedCrd {
                conversion,
                storage: self.storage_version.unwrap_or_default(),
            }),
            vm_watch: self.watch_vms.then(|| VmWatch {
                per_vm_metrics: !self.no_per_vm_metrics,
                assumed: context.assumed.clone(),
            }),
        }
    }

    fn to_webhooks(&self, converts: bool) -> Option<Webhooks> {
        let certificates = match &self.tls_secret {
            Some(name) => CertificateSource::Secret {
                name: name.clone(),
                valid_for: self.tls_name.iter().cloned().collect(),
                lifetime: self.tls_lifetime,
            },
            None => CertificateSource::Folder(self.tls_dir.clone()?),
        };
        Some(Webhooks {
            address: self.webhook_listen?,
            certificates,
            trusting: CaBundleTargets {
                validating_webhooks: self.validating_webhook.clone(),
                mutating_webhooks: self.mutating_webhook.clone(),
                crd: converts,
            },
            linger: self.shutdown_delay,
        })
    }
}

fn at_least<const SECONDS: u64>(text: &str) -> Result<Duration> {
    let duration = parse_duration(text)?;
    ensure!(duration.as_secs() >= SECONDS, "the least is {SECONDS}s");
    Ok(duration)
}

fn host(text: &str) -> Result<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '*');
    let is_name = !text.is_empty() && text.chars().all(allowed);
    ensure!(
        is_name || text.parse::<std::net::IpAddr>().is_ok(),
        "expected a DNS name or an IP address, without a port"
    );
    Ok(text.to_owned())
}
