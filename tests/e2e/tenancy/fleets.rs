//! The buffers, descriptors, ports and pods of one namespace cannot take a fleet down.
