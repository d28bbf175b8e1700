//! Questions about a fleet: who costs what, how to split it, what can move, what changed.
