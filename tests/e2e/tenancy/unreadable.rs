//! Whatever the API server can store or answer costs that object alone.
