//! A guard that was asked for and cannot be applied closes what it names.
