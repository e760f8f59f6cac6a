//! `SecurityPolicy`'s settings, as their author wrote them.

section! {
    /// Who may send requests.
    SecuritySpec {}
}
