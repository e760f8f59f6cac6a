//! Configures Envoy's OAuth2 filter for a route, and builds the secrets that it names.

use std::time::Duration;

use envoy_types::pb::{
    envoy::{
        config::{
            core::v3::{BackoffStrategy, RetryPolicy},
            route::v3::{HeaderMatcher, header_matcher::HeaderMatchSpecifier},
        },
        extensions::{
            filters::http::oauth2::v3::{
                CookieConfig, CookieConfigs, OAuth2, OAuth2Config, OAuth2Credentials, OAuth2PerRoute,
                OAuth2TokenForwarding, cookie_config,
                o_auth2_config::AuthType,
                o_auth2_credentials::{CookieNames, TokenFormation},
            },
            transport_sockets::tls::v3::{GenericSecret, secret},
        },
        r#type::matcher::v3::{PathMatcher, path_matcher, string_matcher::MatchPattern},
    },
    google::protobuf::Any,
};

use super::key_servers;
use crate::{
    api::security::SameSite,
    translate::{
        envoy::{canonical, proto, resource::Resource, scope::Scope, tls, values::text_match},
        model::{
            security::{Cookies, Oidc},
            traffic::Retry,
        },
    },
};

const TOKEN_TIMEOUT: Duration = Duration::from_secs(10);

/// It does nothing on a route that does not configure it.
pub(super) fn filter() -> Any {
    canonical::pack(&OAuth2::default())
}

/// Those of the client's secret and of the cookies' key.
fn secret_names(scope: Scope, oidc: &Oidc) -> [String; 2] {
    ["client", "cookies"].map(|part| scope.name(format_args!("oidc/{:016x}/{part}", oidc.id())))
}

pub(super) fn secrets(scope: Scope, oidc: &Oidc) -> impl Iterator<Item = Resource> {
    let values = [oidc.client_secret.0.clone(), oidc.cookie_key(&scope.gateway.namespace)];
    secret_names(scope, oidc).into_iter().zip(values).map(|(name, value)| {
        let secret = GenericSecret { secret: Some(proto::inline(&value)), ..Default::default() };
        tls::resource(&name, secret::Type::GenericSecret(secret))
    })
}

pub(super) fn on_route(scope: Scope, oidc: &Oidc) -> Any {
    let [client_secret, cookie_key] = secret_names(scope, oidc).map(tls::sds);
    let path = |path: &String| {
        let rule = path_matcher::Rule::Path(proto::pattern(MatchPattern::Exact(path.clone())));
        Some(PathMatcher { rule: Some(rule) })
    };
    let header = |name: &String, specifier| HeaderMatcher {
        name: name.clone(),
        header_match_specifier: Some(specifier),
        ..Default::default()
    };
    let passed = oidc.left_to_jwt.iter().map(|(name, prefix)| match prefix.as_str() {
        "" => header(name, HeaderMatchSpecifier::PresentMatch(true)),
        _ => header(
            name,
            HeaderMatchSpecifier::StringMatch(proto::pattern(MatchPattern::Prefix(prefix.clone()))),
        ),
    });
    let denied = oidc.never_redirected.iter();
    let denied = denied.map(|(name, text)| header(name, HeaderMatchSpecifier::StringMatch(text_match(text))));
    let config = OAuth2Config {
        token_endpoint: Some(key_servers::http_uri(scope, &oidc.token_endpoint, TOKEN_TIMEOUT)),
        retry_policy: oidc.retry.as_ref().map(retry),
        authorization_endpoint: oidc.authorization_endpoint.clone(),
        end_session_endpoint: oidc.end_session_endpoint.clone().unwrap_or_default(),
        credentials: Some(OAuth2Credentials {
            client_id: oidc.client_id.clone(),
            token_secret: Some(client_secret),
            token_formation: Some(TokenFormation::HmacSecret(cookie_key)),
            cookie_names: Some(cookie_names(&oidc.cookies, &oidc.cookie_suffix(&scope.gateway.namespace))),
            cookie_domain: oidc.cookies.domain.clone().unwrap_or_default(),
        }),
        // The one way that every provider must take.
        auth_type: AuthType::BasicAuth.into(),
        redirect_uri: oidc.redirect_url.clone(),
        redirect_path_matcher: path(&oidc.redirect_path),
        signout_path: path(&oidc.logout_path),
        auth_scopes: oidc.scopes.clone(),
        resources: oidc.resources.clone(),
        pass_through_matcher: passed.collect(),
        deny_redirect_matcher: denied.collect(),
        forward_bearer_token: oidc.forwards_access_token,
        forward_id_token: oidc.id_token_header.clone().map(|header| OAuth2TokenForwarding { header }),
        preserve_authorization_header: !oidc.forwards_access_token
            && oidc.id_token_header.as_deref() != Some("authorization"),
        use_refresh_token: proto::flag(oidc.refreshes),
        default_expires_in: oidc.token_lifetime.map(proto::duration),
        default_refresh_token_expires_in: oidc.refresh_token_lifetime.map(proto::duration),
        csrf_token_expires_in: oidc.login_lifetime.map(proto::duration),
        code_verifier_token_expires_in: oidc.login_lifetime.map(proto::duration),
        cookie_configs: oidc.cookies.same_site.map(cookie_configs),
        disable_token_encryption: !oidc.cookies.encrypts_tokens,
        ..Default::default()
    };
    canonical::pack(&OAuth2PerRoute { config: Some(config) })
}

pub(super) fn retry(retry: &Retry) -> RetryPolicy {
    RetryPolicy {
        retry_on: retry.triggers.join(","),
        num_retries: proto::count(retry.attempts),
        retry_back_off: retry.backoff.map(|(base, most)| BackoffStrategy {
            base_interval: Some(proto::duration(base)),
            max_interval: most.map(proto::duration),
        }),
        ..Default::default()
    }
}

fn cookie_names(cookies: &Cookies, suffix: &str) -> CookieNames {
    let name = |stem| format!("{stem}-{suffix}");
    CookieNames {
        bearer_token: cookies.access_token.clone().unwrap_or_else(|| name("AccessToken")),
        id_token: cookies.id_token.clone().unwrap_or_else(|| name("IdToken")),
        refresh_token: name("RefreshToken"),
        oauth_hmac: name("OauthHMAC"),
        oauth_expires: name("OauthExpires"),
        oauth_nonce: name("OauthNonce"),
        code_verifier: name("CodeVerifier"),
    }
}

fn cookie_configs(same_site: SameSite) -> CookieConfigs {
    let with = |same_site| {
        let same_site = match same_site {
            SameSite::Lax => cookie_config::SameSite::Lax,
            SameSite::Strict => cookie_config::SameSite::Strict,
            SameSite::None => cookie_config::SameSite::None,
        };
        Some(CookieConfig { same_site: same_site.into(), ..Default::default() })
    };
    // A user comes back from the provider's site, and a browser sends no strict cookie then.
    let during_login = if same_site == SameSite::Strict { SameSite::Lax } else { same_site };
    CookieConfigs {
        bearer_token_cookie_config: with(same_site),
        id_token_cookie_config: with(same_site),
        refresh_token_cookie_config: with(same_site),
        oauth_hmac_cookie_config: with(same_site),
        oauth_expires_cookie_config: with(same_site),
        oauth_nonce_cookie_config: with(during_login),
        code_verifier_cookie_config: with(during_login),
    }
}
