//! The universal CPU model of each pool of hosts.
