//! What release 0.1.0 offers and what users stored with it. All of it must keep working.
//!
//! The lists and samples here were made from that release, so they only ever grow. If one of these
//! tests fails, or stops compiling, mend the product.

mod commands;
mod stored;

const STORED: &str = "tests/suite/released/stored";
