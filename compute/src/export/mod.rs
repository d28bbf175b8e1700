//! One pool's model in each target's format.
