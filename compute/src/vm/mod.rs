//! KubeVirt VMs, and a class applied to them.
