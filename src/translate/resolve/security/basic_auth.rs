//! Resolves `basicAuth` and its Secret into users that Envoy can load.

use std::collections::HashSet;

use base64::{Engine, engine::general_purpose::STANDARD};

use super::{entries, identity_header, required};
use crate::{
    api::{Kind, secret::Concealed, security::BasicAuthSpec},
    translate::{
        model::security::BasicAuth,
        resolve::{
            fault::{At, Fault},
            policy::Context,
        },
    },
};

/// Envoy Gateway's key, and then that of ingress-nginx.
const KEYS: [&str; 2] = [".htpasswd", "auth"];
const SHA1_BYTES: usize = 20;

pub(super) fn check(spec: &BasicAuthSpec, cx: &Context) -> Result<BasicAuth, Fault> {
    let reference = required("users", &spec.users)?;
    let (secret, data) = entries(cx, "/basicAuth/users", reference, &[Kind::Secret]).at("users")?;
    let key = KEYS.into_iter().find(|key| data.get(key).is_some()).unwrap_or(KEYS[0]);
    let users = data.get(key).ok_or_else(|| "is missing".to_owned()).and_then(users);
    let header = spec.forward_username_header.as_deref().map(identity_header);
    Ok(BasicAuth {
        users: Concealed(
            users.map_err(|cause| Fault::unsupported(format!("{secret}: {key} {cause}")).at("users"))?,
        ),
        user_header: header.transpose().at("forwardUsernameHeader")?,
    })
}

/// A bad line is named by its number alone, since any part of it may be a password.
fn users(file: &[u8]) -> Result<String, String> {
    let text = str::from_utf8(file).map_err(|_| "is not UTF-8")?;
    let (mut users, mut names) = (String::new(), HashSet::new());
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, hash) = line.split_once(':').unwrap_or_default();
        let digest = hash.strip_prefix("{SHA}").and_then(|digest| STANDARD.decode(digest).ok());
        if name.is_empty()
            || name.contains(char::is_control)
            || digest.is_none_or(|it| it.len() != SHA1_BYTES)
        {
            return Err(format!("line {number} is not USER:{{SHA}}HASH, as `htpasswd -s` writes it"));
        }
        if !names.insert(name) {
            return Err(format!("line {number} repeats the user of an earlier line"));
        }
        users.extend([line, "\n"]);
    }
    if users.is_empty() { Err("has no user".into()) } else { Ok(users) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HASH: &str = "{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=";

    #[test]
    fn comments_blank_lines_and_carriage_returns_are_dropped() {
        let file = format!("# staff\r\nann:{HASH}\r\n\r\n bob:{HASH}");
        assert_eq!(users(file.as_bytes()), Ok(format!("ann:{HASH}\nbob:{HASH}\n")));
    }

    #[test]
    fn a_bad_line_is_named_and_not_quoted() {
        let lines =
            ["hunter2", "bob:hunter2", "bob:$2y$05$hunter2", "bob:{SHA}hunter2=", &format!(":{HASH}")];
        for line in lines.into_iter().chain([&*format!("ann:{HASH}"), &*format!("b\0b:{HASH}")]) {
            let cause = users(format!("ann:{HASH}\n{line}").as_bytes()).unwrap_err();
            assert!(cause.starts_with("line 2 ") && !cause.contains("hunter2"), "{cause}");
        }
        assert_eq!(users(b"# nobody\n"), Err("has no user".into()));
    }
}
