//! The schema of `SecurityPolicy.spec.csrf`.

use super::ORIGIN;

section! {
    CsrfSpec {
        /// Origins besides the request's own host, such as https://example.com or https://*.example.com, or * for
        /// all. Their scheme is not compared.
        #[schemars(length(max = 16), inner(regex(pattern = ORIGIN), length(max = 253)))]
        additional_origins: Vec<String>,
        /// The share of requests that are only counted, and pass whatever their origin. By default none.
        shadow_fraction: ShadowFraction,
    }
}

section! {
    #[schemars(extend("required" = ["numerator"]))]
    ShadowFraction {
        /// At most the denominator.
        #[schemars(range(min = 0))]
        numerator: i64,
        /// The default is 100.
        #[schemars(range(min = 1))]
        denominator: i64,
    }
}
