//! Resolves `authorization` into ordered rules, each a list of conditions.

use ipnet::IpNet;

use super::{ITEM, cel, header_name, items, jwt::claim_path, required, some};
use crate::{
    api::security::{
        AuthorizationAction, AuthorizationRule, AuthorizationSpec, ClaimValueType, JwtPrincipal, JwtSpec,
        OperationSpec, PathMatchType, PathSpec, PrincipalSpec,
    },
    translate::{
        model::{
            http::Path,
            respellings::Respellings,
            security::{AccessRule, Authorization, Condition},
        },
        resolve::{
            encoded_size,
            fault::{At, Fault, each, quoted},
            regex, values,
        },
    },
};

const MOST_RULES: usize = 128;

pub(super) fn check(spec: &AuthorizationSpec, jwt: Option<&JwtSpec>) -> Result<Authorization, Fault> {
    if items(&spec.rules).len() > MOST_RULES {
        return Err(Fault::unsupported(format!("has more than {MOST_RULES} items")).at("rules"));
    }
    Ok(Authorization {
        rules: each("rules", items(&spec.rules), |written| rule(written, jwt))?,
        allows_the_rest: spec.default_action == Some(AuthorizationAction::Allow),
    })
}

fn rule(spec: &AuthorizationRule, jwt: Option<&JwtSpec>) -> Result<AccessRule, Fault> {
    let parts = [
        spec.principal.as_ref().map(|written| principal(written, jwt)).transpose().at("principal")?,
        spec.operation.as_ref().map(operation).transpose().at("operation")?,
        spec.cel.as_deref().map(cel::conditions).transpose().at("cel")?,
    ];
    let conditions = any(parts.into_iter().flatten().flatten().collect(), "principal, operation or cel")?;
    Ok(AccessRule { allows: *required("action", &spec.action)? == AuthorizationAction::Allow, conditions })
}

fn principal(spec: &PrincipalSpec, jwt: Option<&JwtSpec>) -> Result<Vec<Condition>, Fault> {
    let mut conditions = Vec::new();
    if spec.client_cidrs.is_some() {
        let blocks = some("clientCIDRs", &spec.client_cidrs, 1024)?;
        conditions.push(Condition::Client(each("clientCIDRs", blocks, |text| block(text))?));
    }
    conditions.extend(each("headers", items(&spec.headers), |header| {
        let name = header_name(required("name", &header.name)?).at("name")?;
        // Envoy holds `Host` under HTTP/2's name for it.
        let name = if name == "host" { ":authority".into() } else { name };
        Ok(Condition::Header { name, values: texts(&header.values)? })
    })?);
    conditions.extend(spec.jwt.as_ref().map(|it| token(it, jwt)).transpose().at("jwt")?.unwrap_or_default());
    any(conditions, "clientCIDRs, jwt or headers")
}

/// With no condition, a rule would match every request.
fn any(conditions: Vec<Condition>, fields: &str) -> Result<Vec<Condition>, Fault> {
    if conditions.is_empty() {
        Err(Fault::unsupported(format!("must have {fields}")))
    } else {
        Ok(conditions)
    }
}

fn texts(list: &Option<Vec<String>>) -> Result<Vec<String>, Fault> {
    each("values", some("values", list, 256)?, |value| values::text(value))
}

fn block(text: &str) -> Result<IpNet, Fault> {
    match text.parse::<IpNet>() {
        // Envoy sees such a client at its IPv4 address, so the block would never match.
        Ok(IpNet::V6(block)) if block.network().to_ipv4_mapped().is_some() => {
            Err(Fault::unsupported(format!("{} must be written as an IPv4 block", quoted(text))))
        }
        Ok(block) => Ok(block.trunc()),
        Err(_) => Err(Fault::unsupported(format!("{} is not a block such as 192.0.2.0/24", quoted(text)))),
    }
}

fn token(spec: &JwtPrincipal, jwt: Option<&JwtSpec>) -> Result<Vec<Condition>, Fault> {
    let name = required("provider", &spec.provider)?;
    let provider = (jwt.iter().flat_map(|jwt| items(&jwt.providers)))
        .position(|provider| provider.name.as_ref() == Some(name))
        .ok_or_else(|| {
            Fault::unsupported(format!("{} is not in jwt.providers", quoted(name))).at("provider")
        })?;
    let claims = each("claims", items(&spec.claims), |claim| {
        Ok(Condition::Claim {
            provider,
            path: claim_path(required("name", &claim.name)?).at("name")?,
            is_list: claim.value_type == Some(ClaimValueType::StringArray),
            values: texts(&claim.values)?,
        })
    })?;
    let scopes = each("scopes", items(&spec.scopes), |scope| {
        if scope.is_empty() || scope.contains(' ') {
            return Err(Fault::unsupported(format!("{} is not one scope", quoted(scope))));
        }
        Ok(Condition::Scope { provider, scope: values::text(scope)? })
    })?;
    any([claims, scopes].concat(), "claims or scopes")
}

fn operation(spec: &OperationSpec) -> Result<Vec<Condition>, Fault> {
    let mut conditions = Vec::new();
    if spec.methods.is_some() {
        let values =
            each("methods", some("methods", &spec.methods, 16)?, |name| Ok(values::token(name)?.into()))?;
        conditions.push(Condition::Header { name: ":method".into(), values });
    }
    conditions.extend(spec.path.as_ref().map(path).transpose().at("path")?);
    any(conditions, "methods or path")
}

fn path(spec: &PathSpec) -> Result<Condition, Fault> {
    let value = required("value", &spec.value)?;
    let path = match spec.r#type.unwrap_or(PathMatchType::PathPrefix) {
        PathMatchType::Exact => values::path(value).map(|path| Path::Exact(path.into())),
        PathMatchType::PathPrefix => {
            values::path(value).map(|path| Path::Prefix(path.trim_end_matches('/').into()))
        }
        PathMatchType::RegularExpression => regex::check(value).map(Path::Regex),
    };
    path.map(if spec.invert == Some(true) { Condition::AnyPathBut } else { Condition::Path }).at("value")
}

pub(super) fn size(authorization: &Authorization) -> usize {
    let texts = |texts: &[String], each: usize| texts.iter().map(|text| text.len() + each).sum::<usize>();
    let condition = |condition: &Condition| match condition {
        Condition::Client(blocks) => blocks.len() * ITEM,
        Condition::Header { name, values } => texts(values, name.len() + ITEM),
        Condition::Path(path) | Condition::AnyPathBut(path) => match path {
            Path::Exact(path) | Path::Prefix(path) => 2 * (path.len() + ITEM),
            Path::Regex(regex) => encoded_size::regex(regex),
        },
        Condition::Text { header, text } => {
            header.as_ref().map_or(0, String::len) + encoded_size::text_match(text) + ITEM
        }
        Condition::Claim { path, values, .. } => texts(path, ITEM) + texts(values, ITEM) + 4 * ITEM,
        Condition::Scope { scope, .. } => 10 * (scope.len() + ITEM),
    };
    // A rule that denies is repeated once for each halving of the list.
    let repeats = authorization.rules.len().max(1).ilog2() as usize + 1;
    let rule = |rule: &AccessRule| {
        let respelt = rule.conditions.iter().filter_map(|condition| match condition {
            Condition::Path(path) if !rule.allows => Some(Respellings::of(path)?.pattern.len() * 16),
            Condition::AnyPathBut(path) if rule.allows => Some(Respellings::of(path)?.pattern.len() * 16),
            _ => None,
        });
        rule.conditions.iter().map(condition).chain(respelt).sum::<usize>()
            * if rule.allows { 1 } else { repeats }
    };
    authorization.rules.iter().map(rule).sum()
}
