//! A class's status, from an index of nodes.
