//! What the releases offer and what users stored with them. All of it must keep working.
//!
//! The lists and samples here were made from those releases, so they only ever grow. If one of these
//! tests fails, or stops compiling, mend the product.

mod commands;
mod stored;

const STORED: &str = "tests/suite/released/stored";
