//! The schema of a BackendTrafficPolicy's `spec.compressor`.

use super::rules::only_for;
use crate::api::policy::Quantity;

words!(Encoding { Gzip, Brotli, Zstd });

section! {
    #[schemars(extend("required" = ["type"], "x-kubernetes-validations" = [
        only_for("Gzip", "gzip"),
        only_for("Brotli", "brotli"),
        only_for("Zstd", "zstd"),
    ]))]
    Compressor {
        /// The encoding.
        r#type: Encoding,
        /// An empty object, which may go with type Gzip.
        gzip: NoOptions,
        /// An empty object, which may go with type Brotli.
        brotli: NoOptions,
        /// An empty object, which may go with type Zstd.
        zstd: NoOptions,
        /// Leaves a response with a smaller Content-Length as it is. From 30, which is the default, to 1Gi.
        min_content_length: Quantity,
    }
}

section! { NoOptions {} }
