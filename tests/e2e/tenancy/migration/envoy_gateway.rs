//! Copies a cluster's objects of Envoy Gateway's, and serves the copies while the originals are still there.

use std::collections::BTreeMap;

use berth_testbed::{Bed, json};

use super::Migrated;
use crate::tenancy::{guards::definition, site::Site};

const THEIRS: &str = include_str!("../../../commands/envoy_gateway.yaml");

#[test]
fn the_copies_of_envoy_gateways_objects_serve_as_the_originals_ask_or_are_closed() {
    Bed::run(async |bed| {
        for (kind, plural) in [
            ("SecurityPolicy", "securitypolicies"),
            ("BackendTrafficPolicy", "backendtrafficpolicies"),
            ("EnvoyExtensionPolicy", "envoyextensionpolicies"),
            ("HTTPRouteFilter", "httproutefilters"),
        ] {
            bed.apply(definition(kind, plural)).await;
        }
        let site = Site::start(bed).await;
        let admins = BTreeMap::from([("shop", bed.namespace_admin("shop").await)]);
        let _backend = bed.backend("shop/web").await;
        bed.apply(THEIRS).await;
        let original = bed.get("HTTPRoute", "shop/web").await;

        let migrated = Migrated::run(bed, "envoy-gateway -n shop").await;
        migrated.assert_errors(&[
            ["BackendTrafficPolicy shop/limits", "spec.future"],
            ["SecurityPolicy shop/newer", "spec.futureLogin"],
            ["EnvoyExtensionPolicy shop/script", "closed"],
            ["HTTPRoute shop/scripted", "is closed"],
        ]);
        migrated.apply(bed, &admins).await;
        admins["shop"].programmed("shop/web-berth").await;
        let web = site.request("shop/web-berth", 80).await;
        assert_eq!(web.clone().path("/v1/cart").reaches("shop/web").await.path, "/cart");
        for (path, status) in [("/staff", 401), ("/newer", 403), ("/scripted", 500), ("/teapot", 418)] {
            web.clone().path(path).answers(status).await;
        }
        web.path("/staff").header("authorization", "Basic YW5uOmNoYW5nZS1tZQ==").reaches("shop/web").await;

        assert_eq!(bed.get("HTTPRoute", "shop/web").await, original);
        assert_eq!(bed.get("Gateway", "shop/web-berth").await["metadata"]["labels"], json!({"team": "shop"}));
        assert_eq!(
            Migrated::run(bed, "envoy-gateway -A").await.printed,
            migrated.printed,
            "copies are not copied"
        );
        site.finish().await;
    });
}
