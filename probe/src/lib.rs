//! Turns a live host or captured files into [`Host`](hostcap_compute::host::Host)s.

pub mod capture;
pub mod collect;
pub mod cpu_map;
pub mod live;
