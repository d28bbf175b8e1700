//! What the fuzz targets share.

use std::sync::LazyLock;

use hostcap_compute::Fleet;
use hostcap_compute::analysis::CheckOptions;
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::Host;
use hostcap_compute::k8s::node::Node;
use hostcap_compute::platform::Definitions;
use hostcap_probe::capture::{Error, Reader};

/// Reads a capture, and checks what must hold for any host that comes out.
pub fn read(content: &[u8]) -> Result<Vec<Host>, Error> {
    let hosts = Reader::new(Catalog::builtin()).records_of_texts([("host", content)]).complete()?;
    assert!(!hosts.is_empty());
    assert!(hosts.is_sorted_by(|a, b| a.name < b.name));
    for host in &hosts {
        assert_eq!(Node::of_host(host).name, host.name);
        let stored = serde_json::to_string(host).expect("a host can be written");
        let again: Host = serde_json::from_str(&stored).expect("a written host can be read");
        assert_eq!(again.offer(), host.offer());
    }
    Ok(hosts)
}

/// Reads `content` after a start that makes it one format, however the fuzzer changes it.
pub fn read_as(start: &str, content: &[u8]) {
    let content = content.strip_prefix(start.as_bytes()).unwrap_or(content);
    let _ = read(&[start.as_bytes(), content].concat());
}

/// Judges the VMs of some definitions on an AMD and an Intel host, so that their numbers and names
/// also pass through the code that uses them.
pub fn judge(definitions: Definitions) {
    static HOSTS: LazyLock<Vec<Host>> = LazyLock::new(|| {
        let reports = [
            ("genoa-1", include_str!("../../fixtures/fleet/genoa-1.json")),
            (
                "icelake-1",
                include_str!("../../fixtures/fleet/icelake-1.json"),
            ),
        ];
        Reader::new(Catalog::builtin())
            .records_of_texts(reports).complete()
            .expect("the fixtures can be read")
    });
    if let Some(vms) = definitions
        .into_workloads()
        .ok()
        .filter(|vms| !vms.is_empty())
    {
        let _ = Fleet::new(&*HOSTS).check(&vms, &CheckOptions::default());
    }
}
