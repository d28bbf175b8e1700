//! The VirtualMachineClass API.
