//! Reads from the `OTEL_*` variables whether and how each signal is exported.
//!
//! The SDK reads the endpoint, headers, compression, sampler and batching for itself. This module reads the rest.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
pub(super) struct Export {
    pub grpc: bool,
    pub timeout: Duration,
    /// `None` for plain text.
    pub tls: Option<Tls>,
}

/// In PEM.
#[derive(Default, PartialEq)]
pub(super) struct Tls {
    /// `None` for the system's.
    pub authorities: Option<Vec<u8>>,
    /// A certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// Leaves out the key.
impl std::fmt::Debug for Tls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Tls")
    }
}

/// `None` if the signal, `traces` or `metrics`, is not exported. An empty variable counts as unset.
pub(super) fn export(signal: &str, environment: impl Fn(&str) -> Option<String>) -> Result<Option<Export>> {
    let signal = signal.to_uppercase();
    let variable =
        |name: String| environment(&name).filter(|value| !value.is_empty()).map(|value| (name, value));
    let option = |name: &str| {
        variable(format!("OTEL_EXPORTER_OTLP_{signal}_{name}"))
            .or_else(|| variable(format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let is_true =
        |found: Option<(String, String)>| found.is_some_and(|(_, value)| value.eq_ignore_ascii_case("true"));
    if is_true(variable("OTEL_SDK_DISABLED".into())) {
        return Ok(None);
    }
    let endpoint = option("ENDPOINT");
    let is_wanted = match variable(format!("OTEL_{signal}_EXPORTER")) {
        None => endpoint.is_some(),
        Some((name, list)) => {
            let words: Vec<_> = list.split(',').map(|word| word.trim().to_lowercase()).collect();
            // The page for Prometheus is always served.
            let is_known = |word: &String| {
                word == "otlp" || word == "none" || (word == "prometheus" && signal == "METRICS")
            };
            ensure!(words.iter().all(is_known), "{name}: {list:?} is not supported; use otlp or none");
            words.iter().any(|word| word == "otlp")
        }
    };
    if !is_wanted {
        return Ok(None);
    }
    let grpc = match option("PROTOCOL") {
        None => false,
        Some((_, protocol)) if protocol.eq_ignore_ascii_case("http/protobuf") => false,
        Some((_, protocol)) if protocol.eq_ignore_ascii_case("grpc") => true,
        Some((name, other)) => bail!("{name}: {other:?} is not supported; use grpc or http/protobuf"),
    };
    let timeout = option("TIMEOUT").map(|(name, text)| {
        text.parse()
            .map(Duration::from_millis)
            .with_context(|| format!("{name}: {text:?} is not a number of milliseconds"))
    });
    let is_secure = match &endpoint {
        None => false,
        Some((name, url)) => match url.split_once("://") {
            Some(("https", _)) => true,
            Some(("http", _)) => false,
            None if grpc => !is_true(option("INSECURE")),
            // The URL may hold a password.
            _ => bail!("{name}: must start with http:// or https://"),
        },
    };
    let file = |name: &str| {
        let read = |(name, path)| std::fs::read(&path).with_context(|| format!("{name}: cannot read {path}"));
        option(name).map(read).transpose()
    };
    let tls = || {
        let identity = match (file("CLIENT_CERTIFICATE")?, file("CLIENT_KEY")?) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => bail!(
                "set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY, or neither"
            ),
        };
        Ok(Tls { authorities: file("CERTIFICATE")?, identity })
    };
    Ok(Some(Export {
        grpc,
        timeout: timeout.transpose()?.unwrap_or(DEFAULT_TIMEOUT),
        tls: is_secure.then(tls).transpose()?,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `@` stands for `OTEL_EXPORTER_OTLP_`.
    fn traces(variables: &str) -> Result<Option<Export>> {
        let variables = variables.replace('@', "OTEL_EXPORTER_OTLP_");
        export("traces", |name| {
            variables
                .split(' ')
                .find_map(|each| each.strip_prefix(name)?.strip_prefix('='))
                .map(str::to_owned)
        })
    }

    #[test]
    fn a_signal_is_exported_only_if_it_has_an_endpoint_or_is_asked_for() {
        for (variables, expected) in [
            ("", None),
            ("@ENDPOINT= @PROTOCOL=nonsense", None),
            ("@METRICS_ENDPOINT=http://c", None),
            ("@ENDPOINT=http://c OTEL_TRACES_EXPORTER=none", None),
            ("@ENDPOINT=http://c OTEL_SDK_DISABLED=TRUE", None),
            ("OTEL_TRACES_EXPORTER=otlp", Some((false, false))),
            ("@ENDPOINT=http://c @TRACES_ENDPOINT=https://c", Some((false, true))),
            ("@ENDPOINT=http://c @PROTOCOL=http/json @TRACES_PROTOCOL=grpc", Some((true, false))),
            ("@ENDPOINT=c:4317 @PROTOCOL=grpc", Some((true, true))),
            ("@ENDPOINT=c:4317 @PROTOCOL=grpc @INSECURE=true", Some((true, false))),
        ] {
            let found = traces(variables).unwrap().map(|export| (export.grpc, export.tls.is_some()));
            assert_eq!(found, expected, "{variables}");
        }
    }

    #[test]
    fn a_mistake_names_its_variable() {
        for (variables, message) in [
            ("OTEL_TRACES_EXPORTER=zipkin", r#"OTEL_TRACES_EXPORTER: "zipkin" is not supported"#),
            ("@ENDPOINT=http://c @PROTOCOL=http/json", r#"OTLP_PROTOCOL: "http/json" is not supported"#),
            ("@ENDPOINT=c:4318", "OTLP_ENDPOINT: must start with http://"),
            ("@ENDPOINT=http://c @TRACES_TIMEOUT=5s", "OTLP_TRACES_TIMEOUT: \"5s\" is not a number"),
            ("@ENDPOINT=https://c @CERTIFICATE=/no/such/file", "OTLP_CERTIFICATE: cannot read /no/such/file"),
            ("@ENDPOINT=https://c @CLIENT_KEY=/dev/null", "set both"),
        ] {
            let error = traces(variables).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
