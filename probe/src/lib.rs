//! Describes virtualization hosts: from captured files, from the running machine, or over SSH.
//!
//! Each module uses only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | [`input`] | Finds files in folders and archives, and streams their text. It knows no host. |
//! | `decode`, [`cpu_map`] | Recognise a text, and turn it into a host or a catalog |
//! | [`capture`] | Reads files and folders into hosts, VMs and classes |
//! | [`live`] | Probes the machine that the process runs on |
//! | [`remote`] | Collects a host and its VMs through a shell script, over SSH or locally |

#![warn(missing_docs)]

pub mod capture;
pub mod cpu_map;
mod decode;
pub mod input;
pub mod live;
pub mod remote;

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct LibraryPage;
