//! What a VM definition asks of a host, and where it can run.
