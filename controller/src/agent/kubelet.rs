//! What the kubelet's own files say.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use hostcap_compute::host::Fact;
use serde::Deserialize;

/// The file lists each pinned container, in about a hundred bytes.
const LIMIT: u64 = 4 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct State {
    policy_name: String,
}

/// Whether the kubelet whose files are in `directory` pins CPUs. It is unknown where the directory
/// is not in sight, as in a pod that does not mount it. An error names the file.
pub fn has_static_cpu_manager(directory: &Path) -> io::Result<Fact> {
    let path = directory.join("cpu_manager_state");
    let read = |file: File| Ok(serde_json::from_reader(BufReader::new(file.take(LIMIT)))?);
    match File::open(&path).and_then(read) {
        Ok(State { policy_name }) => Ok((policy_name == "static").into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(if directory.is_dir() {
            Fact::Absent
        } else {
            Fact::Unknown
        }),
        Err(error) => {
            let message = format!("cannot read {}: {error}", path.display());
            Err(io::Error::new(error.kind(), message))
        }
    }
}
