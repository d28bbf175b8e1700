//! The flags that choose hosts and files, and reading what they name.
