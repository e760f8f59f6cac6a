//! Makes JSON from an untrusted author safe to parse, and says when a parsed value is too large to hold.
//!
//! The API server stores and returns JSON that `serde_json` or `k8s-openapi` cannot parse. One such object would
//! fail the whole list or watch that carries it.

use std::borrow::Cow;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;

/// The deepest that a value which Berth uses may be.
const MAX_DEPTH: usize = 64;
/// A parsed value takes up to a hundred times the memory of its text.
const MAX_VALUES: usize = 100_000;
/// Where text is cut. It is below `serde_json`'s limit of 128, and so far above [`MAX_DEPTH`] that [`check`] finds
/// every cut, whether the object came alone, in a list or in a watch event.
const CUT_DEPTH: usize = 96;

/// `serde_json` takes the value of a field of this name for JSON text, and parses it with no regard to the depth so far.
const RESERVED_NAME: &str = "$serde_json::private::RawValue";
/// The times that a client can set, each with the field that holds it. Kubernetes allows later ones than `jiff`.
const TIMES: [(&[u8], &[u8]); 3] =
    [(b"managedFields", b"time"), (b"spec", b"renewTime"), (b"spec", b"acquireTime")];

/// The same text, changed only where a parser would refuse it. It takes linear time and does not recurse.
///
/// - Objects and arrays below [`CUT_DEPTH`] are emptied.
/// - Bytes and escapes that are not Unicode become U+FFFD.
/// - A number beyond `f64` becomes a string, so that the field is refused and does not seem absent.
/// - One of [`TIMES`] that is out of range becomes null.
/// - A field called [`RESERVED_NAME`] is renamed.
pub(crate) fn sanitize(text: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(text);
    let text = text.as_bytes();
    let mut out = Vec::with_capacity(text.len());
    // For each open object or array, the name of the nearest field that holds it.
    let mut holders: Vec<&[u8]> = Vec::new();
    let mut name: &[u8] = b"";
    let (mut at, mut depth) = (0, 0_usize);
    while at < text.len() {
        let token = &text[at..at + token_length(&text[at..])];
        at += token.len();
        let is_kept = depth < CUT_DEPTH;
        match token[0] {
            b'{' | b'[' => {
                depth += 1;
                if is_kept {
                    holders.push(name);
                    out.extend(token);
                }
            }
            b'}' | b']' => {
                depth = depth.saturating_sub(1);
                if depth < CUT_DEPTH {
                    name = holders.pop().unwrap_or_default();
                    out.extend(token);
                }
            }
            _ if !is_kept => {}
            b'"' if text[at..].trim_ascii_start().starts_with(b":") => {
                name = token.get(1..token.len() - 1).unwrap_or_default();
                out.extend_from_slice(&if is_reserved(token) { b"\"$\"".into() } else { unicode(token) });
            }
            b'"' if holders.last().is_some_and(|holder| TIMES.contains(&(holder, name)))
                && serde_json::from_slice::<&str>(token).is_ok_and(|it| it.parse::<Timestamp>().is_err()) =>
            {
                out.extend(b"null");
            }
            b'"' => out.extend_from_slice(&unicode(token)),
            b'-' | b'0'..=b'9' if serde_json::from_slice::<f64>(token).is_err() => {
                out.extend(b"\"out of range\"");
            }
            _ => out.extend(token),
        }
    }
    out
}

/// What [`sanitize`] does to a field's name, for a value that is built without it.
pub(crate) fn harmless_name(name: String) -> String {
    if name == RESERVED_NAME { "$".to_owned() } else { name }
}

/// Of the string or number that `text` begins with, and otherwise 1.
fn token_length(text: &[u8]) -> usize {
    match text[0] {
        b'"' => {
            let mut at = 1;
            while at < text.len() && text[at] != b'"' {
                at += if text[at] == b'\\' { 2 } else { 1 };
            }
            text.len().min(at + 1)
        }
        b'-' | b'0'..=b'9' => text
            .iter()
            .take_while(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E'))
            .count(),
        _ => 1,
    }
}

fn is_reserved(string: &[u8]) -> bool {
    string.len() > RESERVED_NAME.len()
        && matches!(string[1], b'$' | b'\\')
        && serde_json::from_slice::<String>(string).is_ok_and(|name| name == RESERVED_NAME)
}

/// Replaces each escaped half of a surrogate pair that lacks its other half.
fn unicode(string: &[u8]) -> Cow<'_, [u8]> {
    let unit = |at: usize| {
        let digits = string.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut out, mut at) = (Cow::Borrowed(string), 0);
    while let Some(skipped) = string.get(at..).and_then(|rest| rest.iter().position(|byte| *byte == b'\\')) {
        at += skipped;
        at += match (unit(at), unit(at + 6)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => 12,
            (Some(0xD800..=0xDFFF), _) => {
                out.to_mut()[at..at + 6].copy_from_slice(b"\\ufffd");
                6
            }
            _ => 2,
        };
    }
    out
}

/// For `deserialize_with`: a field that is null, or does not fit its type, counts as absent and costs no other field.
pub(crate) fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    field: D,
) -> Result<T, D::Error> {
    Ok(T::deserialize(Value::deserialize(field)?).unwrap_or_default())
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Excess {
    #[error("is nested more than {MAX_DEPTH} deep")]
    Depth,
    #[error("has more than {MAX_VALUES} values")]
    Size,
}

/// Whether a value is within the limits of depth and size. One that [`sanitize`] has cut never is.
pub(crate) fn check(value: &Value) -> Result<(), Excess> {
    let (mut unvisited, mut count) = (vec![(value, 1)], 0);
    while let Some((value, depth)) = unvisited.pop() {
        count += 1;
        match value {
            _ if count > MAX_VALUES => return Err(Excess::Size),
            Value::Array(_) | Value::Object(_) if depth > MAX_DEPTH => return Err(Excess::Depth),
            Value::Array(items) => unvisited.extend(items.iter().map(|item| (item, depth + 1))),
            Value::Object(fields) => unvisited.extend(fields.values().map(|field| (field, depth + 1))),
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::coordination::v1::Lease;
    use serde_json::json;

    use super::*;

    fn parse(text: impl AsRef<[u8]>) -> Value {
        serde_json::from_slice(&sanitize(text.as_ref())).unwrap()
    }

    fn nested(depth: usize) -> String {
        format!("{}1{}", r#"{"a}\"":["#.repeat(depth / 2), "]}".repeat(depth / 2))
    }

    #[test]
    fn text_that_can_be_parsed_keeps_every_byte() {
        let annotated =
            r#"{"annotations": {"time": "soon"}, "managedFields": [{"time": "2020-01-01T00:00:00Z"}]}"#;
        let odd = r#"["\\ud800", "\ud83d\udca5é\\", -0.5e+3, 18446744073709551616, true, false, null]"#;
        for text in [annotated, odd, &nested(CUT_DEPTH - 2)] {
            assert_eq!(String::from_utf8(sanitize(text.as_bytes())).unwrap(), text);
        }
    }

    #[test]
    fn what_a_parser_would_refuse_costs_only_its_own_field() {
        let huge = format!("1{}", "0".repeat(400));
        let cases: [(&[u8], Value); 7] = [
            (b"1e999", json!("out of range")),
            (huge.as_bytes(), json!("out of range")),
            (br#""\ud800a\udc00""#, json!("\u{fffd}a\u{fffd}")),
            (b"{\"\xff\": 1}", json!({"\u{fffd}": 1})),
            (br#"{"$serde_json::private::RawValue": 1}"#, json!({"$": 1})),
            (br#"{"\u0024serde_json::private::RawValue" : "["}"#, json!({"$": "["})),
            (br#"{"\udc00": 1}"#, json!({"\u{fffd}": 1})),
        ];
        for (odd, expected) in cases {
            let text = [br#"{"odd":"#, odd, br#","next":2}"#].concat();
            assert!(serde_json::from_slice::<Value>(&text).is_err(), "{expected}");
            assert_eq!(parse(text), json!({"odd": expected, "next": 2}));
        }
    }

    #[test]
    fn any_depth_is_parsed_and_a_cut_is_always_found() {
        for (depth, verdict) in [(64, Ok(())), (66, Err(Excess::Depth)), (1_000_000, Err(Excess::Depth))] {
            let list = parse(format!(r#"{{"items": [{{"spec": {}, "next": 2}}]}}"#, nested(depth)));
            assert_eq!((check(&list["items"][0]["spec"]), &list["items"][0]["next"]), (verdict, &json!(2)));
        }
        assert_eq!(check(&json!(vec![0; MAX_VALUES])), Err(Excess::Size));
    }

    #[test]
    fn a_time_that_only_kubernetes_can_hold_is_left_out() {
        for time in ["9999-12-31T23:59:59Z", "10000-01-01T00:59:59Z"] {
            let fields = json!([{"fieldsV1": {"f:a": {}}, "time": time}, {"time": time}]);
            let text =
                json!({"metadata": {"managedFields": fields}, "spec": {"renewTime": time}}).to_string();
            assert!(serde_json::from_str::<Lease>(&text).is_err());
            serde_json::from_slice::<Lease>(&sanitize(text.as_bytes())).unwrap();
        }
    }

    proptest::proptest! {
        #[test]
        fn no_text_panics(text in r#"[\[\]{}":,\\ud80e1-]{0,40}"#) {
            sanitize(text.as_bytes());
        }
    }
}
