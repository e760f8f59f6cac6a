//! The three ways to deliver routes. Each turns a change of a Gateway's routes into responses for Envoy.

use envoy_types::pb::envoy::{
    config::route::v3::{
        RouteConfiguration, ScopedRouteConfiguration, Vhds, VirtualHost,
        scoped_route_configuration::{Key, key},
    },
    extensions::filters::network::http_connection_manager::v3::{
        Rds, ScopedRds, ScopedRoutes,
        http_connection_manager::RouteSpecifier,
        scoped_routes::{
            ConfigSpecifier, ScopeKeyBuilder,
            scope_key_builder::{FragmentBuilder, fragment_builder},
        },
    },
};
use serde::Serialize;

use super::{
    resources::{Route, from_ads, listener, removal, update},
    server::Step,
};

const TABLE: &str = "bench/web/http/80";

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Way {
    /// One route configuration, resent whole, as Berth does.
    Table,
    /// Every virtual host is a resource of its own, and is pushed without being asked for.
    Vhds,
    /// A scope and a route configuration for each hostname.
    Scoped,
}

impl Way {
    pub(super) const ALL: [Self; 3] = [Self::Table, Self::Vhds, Self::Scoped];

    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Table => "whole table",
            Self::Vhds => "VHDS",
            Self::Scoped => "scoped routes",
        }
    }

    /// All that a new Envoy needs, in the order in which it asks.
    pub(super) fn everything(self, routes: &[Route]) -> Step {
        let mut responses = vec![
            update(routes.iter().map(Route::cluster)),
            update(routes.iter().map(Route::endpoints)),
            update([listener(self.specifier())]),
        ];
        if self == Self::Vhds {
            let (name, empty) = table(TABLE.into(), &[]);
            let vhds = Some(Vhds { config_source: from_ads() });
            responses.push(update([(name, RouteConfiguration { vhds, ..empty })]));
        }
        responses.extend(self.add(routes, routes));
        responses
    }

    /// Here and below, `all` are the routes after the change.
    pub(super) fn add(self, all: &[Route], new: &[Route]) -> Step {
        let scopes = (self == Self::Scoped).then(|| update(new.iter().map(scope)));
        scopes.into_iter().chain(self.edit(all, new)).collect()
    }

    pub(super) fn edit(self, all: &[Route], edited: &[Route]) -> Step {
        vec![match self {
            Self::Table => update([table(TABLE.into(), all)]),
            Self::Vhds => update(edited.iter().map(virtual_host)),
            Self::Scoped => update(edited.chunks(1).map(|route| table(own_name(&route[0]), route))),
        }]
    }

    pub(super) fn remove(self, all: &[Route], gone: &Route) -> Step {
        vec![match self {
            Self::Table => update([table(TABLE.into(), all)]),
            Self::Vhds => removal(virtual_host(gone)),
            Self::Scoped => removal(scope(gone)),
        }]
    }

    fn specifier(self) -> RouteSpecifier {
        if self != Self::Scoped {
            return RouteSpecifier::Rds(Rds { route_config_name: TABLE.into(), config_source: from_ads() });
        }
        // What stands before the first colon, so that a port does not count.
        let host = fragment_builder::HeaderValueExtractor {
            name: ":authority".into(),
            element_separator: ":".into(),
            extract_type: Some(fragment_builder::header_value_extractor::ExtractType::Index(0)),
        };
        let fragments =
            vec![FragmentBuilder { r#type: Some(fragment_builder::Type::HeaderValueExtractor(host)) }];
        let source = ScopedRds { scoped_rds_config_source: from_ads(), ..Default::default() };
        RouteSpecifier::ScopedRoutes(ScopedRoutes {
            name: TABLE.into(),
            scope_key_builder: Some(ScopeKeyBuilder { fragments }),
            rds_config_source: from_ads(),
            config_specifier: Some(ConfigSpecifier::ScopedRds(source)),
        })
    }
}

/// VHDS gives a virtual host to the table whose name stands before the last slash of its own.
fn own_name(route: &Route) -> String {
    format!("{TABLE}/{}", route.hostname.replace('.', "_"))
}

fn table(name: String, routes: &[Route]) -> (String, RouteConfiguration) {
    let table = RouteConfiguration {
        name: name.clone(),
        virtual_hosts: routes.iter().map(Route::virtual_host).collect(),
        ignore_port_in_host_matching: true,
        ..Default::default()
    };
    (name, table)
}

fn virtual_host(route: &Route) -> (String, VirtualHost) {
    (own_name(route), VirtualHost { name: own_name(route), ..route.virtual_host() })
}

fn scope(route: &Route) -> (String, ScopedRouteConfiguration) {
    let fragment = key::Fragment { r#type: Some(key::fragment::Type::StringKey(route.hostname.clone())) };
    let scope = ScopedRouteConfiguration {
        name: own_name(route),
        route_configuration_name: own_name(route),
        key: Some(Key { fragments: vec![fragment] }),
        ..Default::default()
    };
    (own_name(route), scope)
}
