//! What an `EnvoyExtensionPolicy` asks for, as its author wrote it. The comments are the CRD's descriptions.
//!
//! As with a SecurityPolicy, the CRD takes what Berth lacks, so that such a policy is stored and closes its routes.

use super::{ServiceReference, ServiceSettings};
use crate::api::policy::Duration;

words!(BodyMode { Streamed, Buffered, BufferedPartial, FullDuplexStreamed });

section! {
    /// The services that see and may change the requests and responses of a target's routes. If it is invalid, or
    /// has wasm, lua, dynamicModule or another field that Berth lacks, they answer 500.
    ExtensionSpec {
        /// A request passes these in order, and its response in reverse.
        #[schemars(length(max = 16))]
        ext_proc: Vec<ExtProcSpec>,
    }
}

section! {
    ExtProcSpec {
        /// One Service that implements envoy.service.ext_proc.v3.ExternalProcessor. A BackendTLSPolicy for it applies.
        #[schemars(length(max = 16))]
        backend_refs: Vec<ServiceReference>,
        /// How Envoy uses the service.
        backend_settings: ServiceSettings,
        /// What the service is sent. By default nothing.
        processing_mode: ProcessingMode,
        /// How long the service has to answer each message. The default is 200ms.
        message_timeout: Duration,
        /// Lets requests pass while the service fails or cannot be reached. An invalid policy still answers 500.
        fail_open: bool,
        /// The status that clients get while the service fails or cannot be reached. The default is 500.
        #[schemars(range(min = 400, max = 511))]
        status_on_error: i32,
        /// Sends the service everything, and neither waits for its answers nor applies them. A body must be Streamed.
        shadow_mode: bool,
        /// Envoy's dynamic metadata that the service may read and write.
        metadata: ExtProcMetadata,
    }
}

section! {
    ProcessingMode {
        /// If this is set, the request's headers are sent.
        request: MessageMode,
        /// If this is set, the response's headers are sent.
        response: MessageMode,
        /// Lets the service change these modes for a request, to any but FullDuplexStreamed.
        allow_mode_override: bool,
    }
}

section! {
    MessageMode {
        /// How the body is sent. By default it is not. Buffered refuses a body that does not fit Envoy's buffer, and
        /// BufferedPartial sends its start. FullDuplexStreamed is not supported.
        body: BodyMode,
        /// Envoy's attributes to send with the headers, such as source.address or xds.route_name.
        #[schemars(length(max = 64), inner(length(max = 64)))]
        attributes: Vec<String>,
    }
}

section! {
    ExtProcMetadata {
        /// The namespaces that the service is sent. Of Envoy's own, only those of its HTTP filters.
        #[schemars(length(max = 16), inner(length(min = 1, max = 253)))]
        accessible_namespaces: Vec<String>,
        /// The namespaces that the service may write. None may start with envoy or berth.
        #[schemars(length(max = 8), inner(length(min = 1, max = 253)))]
        writable_namespaces: Vec<String>,
    }
}
