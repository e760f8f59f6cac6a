//! Who leads, and who is alive.

mod term;

pub use term::Term;
