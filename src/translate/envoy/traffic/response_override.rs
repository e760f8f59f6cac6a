//! Configures the responses that a policy sends in place of others.

use envoy_types::pb::{
    envoy::{
        config::core::v3::{DataSource, data_source},
        extensions::{
            filters::http::custom_response::v3::CustomResponse,
            http::custom_response::local_response_policy::v3::LocalResponsePolicy,
        },
        r#type::matcher::v3::{HttpResponseHeaderMatchInput, HttpResponseLocalReplyMatchInput},
    },
    google::protobuf::Any,
    xds::r#type::matcher::v3::{
        Matcher,
        matcher::{
            MatcherList, MatcherType,
            matcher_list::{FieldMatcher, Predicate},
        },
        string_matcher::MatchPattern,
    },
};

use super::{Settings, predicate};
use crate::translate::{
    envoy::{canonical, headers, proto},
    model::{policy::TextMatch, traffic::Override},
};

const NAME: &str = "envoy.filters.http.custom_response";

pub(super) fn filter() -> Settings {
    (NAME, canonical::pack(&CustomResponse::default()))
}

pub(super) fn for_route(overrides: &[Override]) -> Option<Settings> {
    let matchers = overrides.iter().map(|each| FieldMatcher {
        predicate: conditions(each),
        on_match: Some(predicate::action(canonical::pack(&response(each)))),
    });
    let list = MatcherType::MatcherList(MatcherList { matchers: matchers.collect() });
    let custom = CustomResponse {
        custom_response_matcher: Some(Matcher { matcher_type: Some(list), on_no_match: None }),
    };
    (!overrides.is_empty()).then(|| (NAME, canonical::pack(&custom)))
}

/// The body is not given as a format, so Envoy reads nothing into it.
fn response(replacement: &Override) -> LocalResponsePolicy {
    let body = replacement.body.as_deref().filter(|body| !body.is_empty());
    let body = body.map(|body| data_source::Specifier::InlineBytes(body.into()));
    LocalResponsePolicy {
        body: body.map(|body| DataSource { specifier: Some(body), ..Default::default() }),
        status_code: replacement.status.and_then(proto::count),
        response_headers_to_add: headers::edits(&replacement.headers).0,
        ..Default::default()
    }
}

fn conditions(replacement: &Override) -> Option<Predicate> {
    let headers = (replacement.conditions.iter()).map(|(name, text)| {
        test(canonical::pack(&HttpResponseHeaderMatchInput { header_name: name.clone() }), text)
    });
    let source = (replacement.local).map(|local| {
        test(canonical::pack(&HttpResponseLocalReplyMatchInput {}), &TextMatch::Exact(local.to_string()))
    });
    predicate::all(headers.chain(source).collect())
}

fn test(input: Any, text: &TextMatch) -> Predicate {
    let pattern = match text {
        TextMatch::Exact(value) => MatchPattern::Exact(value.clone()),
        TextMatch::Prefix(value) => MatchPattern::Prefix(value.clone()),
        TextMatch::Suffix(value) => MatchPattern::Suffix(value.clone()),
        TextMatch::Regex(regex) => predicate::regex(&regex.pattern),
    };
    predicate::test(input, pattern)
}
