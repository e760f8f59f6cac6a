//! `EnvoyProxy.spec.telemetry`.

use std::collections::BTreeMap;

words!(AccessLogFormatType { Text, JSON });
words!(AccessLogSinkType { File });

section! {
    TelemetrySpec {
        /// One line for each request or connection. By default JSON on standard output.
        access_log: AccessLogSpec,
        /// Envoy's statistics.
        metrics: MetricsSpec,
    }
}

section! {
    AccessLogSpec {
        /// Turns access logs off.
        disable: bool,
        /// The logs to write, in place of the default one.
        #[schemars(length(min = 1, max = 8))]
        settings: Vec<AccessLogSetting>,
    }
}

section! {
    AccessLogSetting {
        /// The form of a line. By default Berth's JSON.
        format: AccessLogFormatSpec,
        /// Where lines go. By default standard output.
        #[schemars(length(min = 1, max = 8))]
        sinks: Vec<AccessLogSink>,
    }
}

section! {
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "!(has(self.text) && has(self.json))", "message": "set text or json, not both"},
        {"rule": "!has(self.type) || self.type != 'Text' || has(self.text)", "message": "type Text needs text"},
        {"rule": "!has(self.type) || self.type != 'JSON' || !has(self.text)", "message": "type JSON takes json, not text"},
    ]))]
    AccessLogFormatSpec {
        /// Text or JSON. By default, whichever of the two fields is set.
        r#type: AccessLogFormatType,
        /// A line with Envoy's command operators, such as %RESPONSE_CODE%.
        #[schemars(length(min = 1, max = 8192))]
        text: String,
        /// The keys of a line, each with a value that may hold Envoy's command operators.
        #[schemars(extend("maxProperties" = 128))]
        json: BTreeMap<String, String>,
    }
}

section! {
    AccessLogSink {
        /// The kind of sink.
        r#type: AccessLogSinkType,
        /// The file to append to.
        file: FileSink,
    }
}

section! {
    FileSink {
        /// An absolute path in Envoy's container. The default is /dev/stdout.
        #[schemars(length(min = 1, max = 1024))]
        path: String,
    }
}

section! {
    MetricsSpec {
        /// Adds series for each route to those for each Gateway. Off by default: they cost Envoy memory.
        enable_per_route_stats: bool,
    }
}
