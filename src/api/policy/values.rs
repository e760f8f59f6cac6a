//! The types of field that several kinds of policy have. `resolve::policy::values` checks them.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::api::schema::DURATION;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Duration(#[schemars(regex(pattern = DURATION), length(max = 28))] pub String);

/// A number of bytes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Quantity {
    Number(i64),
    Text(String),
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "pattern": "^[1-9][0-9]*([EPTGMK]i|[EPTGMk])?$", "maxLength": 24})
    }
}

impl Quantity {
    /// The CEL rule that holds a field of this type between two quantities.
    pub fn between(least: &str, most: &str) -> serde_json::Value {
        let own = "quantity(string(self))";
        serde_json::json!([{
            "rule": format!("{own}.compareTo(quantity('{least}')) >= 0 && {own}.compareTo(quantity('{most}')) <= 0"),
            "message": format!("must be between {least} and {most}"),
        }])
    }
}

impl Duration {
    /// The CEL rule that holds a field of this type between two durations.
    pub fn between(least: &str, most: &str) -> serde_json::Value {
        serde_json::json!([{
            "rule": format!("duration(self) >= duration('{least}') && duration(self) <= duration('{most}')"),
            "message": format!("must be between {least} and {most}"),
        }])
    }
}

section! {
    TcpKeepalive {
        /// Unanswered probes after which the connection is closed. By default the kernel's, usually 9.
        #[schemars(range(min = 1, max = 127))]
        probes: i64,
        /// How long a connection is silent before the first probe. By default the kernel's, usually 2h.
        #[schemars(extend("x-kubernetes-validations" = Duration::between("1s", "9h")))]
        idle_time: Duration,
        /// The time between probes. By default the kernel's, usually 75s.
        #[schemars(extend("x-kubernetes-validations" = Duration::between("1s", "9h")))]
        interval: Duration,
    }
}

words!(StringMatchType { Exact, Prefix, Suffix, RegularExpression });

section! {
    #[schemars(extend("required" = ["value"]))]
    StringMatch {
        /// How the value is compared. The default is Exact. A regular expression is RE2's, and must match the whole.
        r#type: StringMatchType,
        /// What to compare with.
        #[schemars(length(min = 1, max = 1024))]
        value: String,
    }
}

words!(InvalidMessageAction { TerminateConnection, TerminateStream });

section! {
    Http2Settings {
        /// The bytes that the peer may send ahead on one stream. The default is 64Ki.
        #[schemars(extend("x-kubernetes-validations" = Quantity::between("65535", "16Mi")))]
        initial_stream_window_size: Quantity,
        /// The bytes that the peer may send ahead on one connection. The default is 1Mi.
        #[schemars(extend("x-kubernetes-validations" = Quantity::between("65535", "64Mi")))]
        initial_connection_window_size: Quantity,
        /// The streams that may be open at once on one connection. The default is 100.
        #[schemars(range(min = 1, max = 10000))]
        max_concurrent_streams: i64,
        /// What a malformed HTTP message ends. The default is TerminateConnection.
        on_invalid_message: InvalidMessageAction,
    }
}
