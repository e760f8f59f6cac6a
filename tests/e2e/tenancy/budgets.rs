//! The configuration of one namespace cannot use up an Envoy, or evict what another has.
