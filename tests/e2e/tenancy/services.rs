//! A tenant gets no more from a Service in Berth's namespace than it could in its own.
