//! The VirtualMachineClass CRD, generated from the Rust types.
