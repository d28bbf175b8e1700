//! Links a release so that a probe or an agent maps few pages of it.
//!
//! Most of their memory is pages of the binary, which Linux maps 64 KiB at a time, and they run a
//! seventh of its code. `order.ld` puts that part together.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=link");
    let is = |name, value| env::var(name).is_ok_and(|found| found == value);
    if !is("PROFILE", "release") || !is("CARGO_CFG_TARGET_OS", "linux") {
        return Ok(());
    }
    // Cargo follows a moved checkout only for paths under OUT_DIR.
    let scratch = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    std::fs::write(scratch.join("order.ld"), include_bytes!("order.ld"))?;
    std::fs::write(scratch.join("empty.rs"), "fn main() {}")?;
    let order = format!("-T{}", scratch.join("order.ld").display());
    // No linker has to know these, and the binary is right without them.
    for option in [&order, "-Wl,--icf=all", "-Wl,-z,keep-text-section-prefix"] {
        if links_with(option, &scratch).unwrap_or(false) {
            println!("cargo::rustc-link-arg-bins={option}");
        } else if option == order {
            println!(
                "cargo::warning=the linker refuses link/order.ld; an agent will map 3 MiB more"
            );
        }
    }
    Ok(())
}

/// Whether an empty program links without a warning, given this build's linker and flags.
fn links_with(option: &str, scratch: &Path) -> Option<bool> {
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let linker = env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}"));
    let mut rustc = Command::new(env::var_os("RUSTC")?);
    rustc
        .arg(scratch.join("empty.rs"))
        .arg("--out-dir")
        .arg(scratch);
    rustc.arg("--target").arg(env::var_os("TARGET")?);
    rustc.args(flags.split_terminator('\x1f')).args(linker);
    rustc.arg("-Clink-arg=-Wl,--fatal-warnings");
    rustc.arg(format!("-Clink-arg={option}"));
    Some(rustc.output().ok()?.status.success())
}
