//! `BackendTrafficPolicy`'s settings, as their author wrote them.

section! {
    /// How requests and connections are sent to backends.
    BackendTrafficSpec {}
}
