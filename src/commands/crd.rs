use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use hostcap_compute::class::Version;
use hostcap_controller::crd::{self, Conversion, Endpoint};

use crate::Outcome;
use crate::context::Context;
use crate::output::{self, Format};

const EXAMPLES: &str = "\
Examples:
  hostcap crd | kubectl apply --server-side -f -
  hostcap crd --conversion-service hostcap/hostcap-webhook --ca-bundle ca.pem
  hostcap crd --conversion-url https://127.0.0.1:8443 --ca-bundle ca.pem --storage-version v1alpha2";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Serve both versions, through the webhook behind this Service
    #[arg(long, group = "conversion", value_name = "NAMESPACE/NAME[:PORT]", value_parser = service)]
    conversion_service: Option<Endpoint>,

    /// Serve both versions, through the webhook at this address
    #[arg(long, group = "conversion", value_name = "https://HOST:PORT", value_parser = url)]
    conversion_url: Option<Endpoint>,

    /// The PEM certificates by which the API server trusts the webhook
    #[arg(long, requires = "conversion", value_name = "FILE")]
    ca_bundle: Option<PathBuf>,

    /// The version in which classes are stored: v1alpha2 or v1alpha3 (the default)
    #[arg(long, requires = "conversion", value_name = "VERSION", value_parser = version)]
    storage_version: Option<Version>,

    /// How to print the result; text is YAML
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

pub(crate) fn run(args: Args, _: &Context) -> Result<Outcome> {
    let ca_bundle = args.ca_bundle.as_deref().map(read_ca_bundle).transpose()?;
    let endpoint = args.conversion_service.or(args.conversion_url);
    let conversion = endpoint.map(|endpoint| Conversion {
        endpoint,
        ca_bundle,
        storage: args.storage_version.unwrap_or_default(),
    });
    let format = match args.output {
        Format::Text => Format::Yaml,
        other => other,
    };
    output::emit(format, &crd::definition(conversion.as_ref()), |_| {})?;
    Ok(Outcome::Yes)
}

fn read_ca_bundle(path: &Path) -> Result<Vec<u8>> {
    let name = path.display();
    let pem = fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
    ensure!(
        !pem.contains("PRIVATE KEY-----"),
        "{name} holds a private key, which anyone could read in the CRD; give only certificates"
    );
    ensure!(
        pem.contains("-----END CERTIFICATE-----"),
        "{name} holds no PEM certificate"
    );
    Ok(pem.into_bytes())
}

fn service(text: &str) -> Result<Endpoint> {
    let (service, port) = text.split_once(':').unwrap_or((text, "443"));
    let (namespace, name) = service
        .split_once('/')
        .filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty())
        .context("expected NAMESPACE/NAME")?;
    let port = port.parse().ok().filter(|&port| port > 0);
    Ok(Endpoint::Service {
        namespace: namespace.to_owned(),
        name: name.to_owned(),
        port: port.context("the port is not 1 to 65535")?,
    })
}

pub(super) fn url(text: &str) -> Result<Endpoint> {
    let host = text.strip_prefix("https://");
    ensure!(
        host.is_some_and(|host| !host.is_empty()),
        "expected https://HOST:PORT"
    );
    Ok(Endpoint::Url(text.to_owned()))
}

pub(super) fn version(text: &str) -> Result<Version> {
    (Version::ALL.into_iter())
        .find(|version| version.name() == text)
        .context("expected v1alpha2 or v1alpha3")
}
