//! A tenant reaches no other namespace's pods, and reads nothing of other tenants.
