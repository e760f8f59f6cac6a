//! Fields that the CRDs of a newer Gateway API would store.

use std::fs;

use berth::api::known_fields::{
    CLIENT_TLS, FILTER, FRONTEND_TLS, GATEWAY_TLS, LISTENER_FILTERS, LISTENER_TLS, MATCH, PORT_TLS,
};
use berth_testbed::{Authority, Bed, Channel, Crds, Value, ensure, eventually, gateway, json};

use super::route;
use crate::tenancy::site::Site;

/// An object that has every field of a schema.
fn filled(schema: &Value) -> Value {
    match schema["properties"].as_object() {
        Some(fields) => fields.iter().map(|(name, field)| (name.clone(), filled(field))).collect(),
        None if schema["items"].is_object() => json!([filled(&schema["items"])]),
        None if schema["type"] == "object" => json!({"example.com/key": "value"}),
        None => json!("value"),
    }
}

#[test]
fn every_field_of_the_supported_releases_is_known() {
    let places = [
        ("/rules/0/matches/0", MATCH),
        ("/rules/0/filters/0", FILTER),
        ("/rules/0/backendRefs/0/filters/0", FILTER),
        ("/listeners/0/tls", LISTENER_TLS),
        ("/listeners/0/filters", LISTENER_FILTERS),
        ("/tls", GATEWAY_TLS),
        ("/tls/frontend", FRONTEND_TLS),
        ("/tls/frontend/default", CLIENT_TLS),
        ("/tls/frontend/perPort/0", PORT_TLS),
    ];
    let mut checked = vec![0; places.len()];
    let both = |release| [Channel::Standard, Channel::Experimental].map(|it| Crds::gateway_api(release, it));
    let files = Crds::RELEASES.into_iter().flat_map(both).flat_map(|crds| crds.files().to_vec());
    // Berth reads no kind of the experimental group.
    for file in files.filter(|file| !file.to_string_lossy().contains("x-k8s.io")) {
        for definition in serde_saphyr::from_multiple::<Value>(&fs::read_to_string(&file).unwrap()).unwrap() {
            for version in definition["spec"]["versions"].as_array().into_iter().flatten() {
                let spec = filled(&version["schema"]["openAPIV3Schema"]["properties"]["spec"]);
                for ((pointer, shape), count) in places.iter().zip(&mut checked) {
                    let Some(value) = spec.pointer(pointer) else { continue };
                    assert_eq!(shape.unknown(value), None, "{pointer} in {}", file.display());
                    *count += 1;
                }
            }
        }
    }
    assert!(!checked.contains(&0), "{checked:?}");
}

/// Gives every object in a schema the field `novel`.
fn extend(schema: &mut Value) {
    if let Some(items) = schema.get_mut("items") {
        extend(items);
    }
    if let Some(fields) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        fields.values_mut().for_each(extend);
        fields.insert("novel".into(), json!({"type": "boolean"}));
    }
}

#[test]
fn a_field_of_a_newer_gateway_api_costs_its_rule_or_listener_and_is_named() {
    Bed::run(async |bed| {
        for name in ["httproutes", "gateways"].map(|plural| format!("{plural}.gateway.networking.k8s.io")) {
            let mut versions = bed.get("CustomResourceDefinition", &name).await["spec"]["versions"].take();
            for version in versions.as_array_mut().unwrap() {
                extend(&mut version["schema"]["openAPIV3Schema"]["properties"]["spec"]);
            }
            bed.patch("CustomResourceDefinition", &name, json!({"spec": {"versions": versions}})).await;
        }
        let site = Site::start(bed).await;
        let (tenant, _backend) = site.tenant("team").await;
        tenant.delete("HTTPRoute", "team/web").await;
        let request = site.request("team/web", 80).await.host("app.test").header("x-a", "1");

        let mut app = route("team/app", "app.test", &[("PathPrefix", "/")]);
        let filters =
            json!([{"type": "RequestHeaderModifier", "requestHeaderModifier": {"remove": ["x-b"]}}]);
        let rule = &mut app["spec"]["rules"][0];
        rule["matches"][0]["headers"] = json!([{"name": "x-a", "value": "1"}]);
        (rule["filters"], rule["backendRefs"][0]["filters"]) = (filters.clone(), filters);
        for field in [
            "matches[0]",
            "matches[0].path",
            "matches[0].headers[0]",
            "filters[0]",
            "backendRefs[0].filters[0].requestHeaderModifier",
        ] {
            tenant.apply(&app).await;
            request.answers(200).await;
            let field = format!("spec.rules[0].{field}");
            // The API server takes a moment to store by the new schema.
            eventually("the field to be stored", async || tenant.try_apply(with_novel(&app, &field)).await)
                .await;
            let refusal = tenant.condition("HTTPRoute", "team/app", "Accepted", "UnsupportedValue").await;
            assert!(refusal["message"].as_str().unwrap().contains(&format!("{field}.novel")), "{refusal}");
            eventually("the rule to close", async || {
                ensure!(request.send().await?.echo().is_err(), "it is served");
                Ok(())
            })
            .await;
        }

        let authority = Authority::new("team");
        tenant.apply(authority.issue(&["app.test"]).secret("team/app")).await;
        tenant.apply(authority.config_map("team/clients")).await;
        tenant.apply(&app).await;
        let mut web = gateway("team/web", "berth", &[80, 443, 8443]);
        for listener in &mut web["spec"]["listeners"].as_array_mut().unwrap()[1..] {
            listener["protocol"] = "HTTPS".into();
            listener["tls"] =
                json!({"certificateRefs": [{"name": "app"}], "options": {"example.com/a": "b"}});
        }
        let trusted = json!([{"group": "", "kind": "ConfigMap", "name": "clients"}]);
        let validation = json!({"validation": {"caCertificateRefs": trusted}});
        let lenient = json!({"validation": {"caCertificateRefs": trusted, "mode": "AllowInsecureFallback"}});
        web["spec"]["tls"] =
            json!({"frontend": {"default": lenient, "perPort": [{"port": 8443, "tls": validation}]}});
        tenant.apply(&web).await;
        tenant.programmed("team/web").await;
        let secured =
            site.request("team/web", 443).await.tls("app.test", &authority.pem()).header("x-a", "1");
        secured.answers(200).await;
        for (field, invalid) in [
            ("spec.tls.frontend.perPort[0].tls.validation", &[8443][..]),
            ("spec.listeners[2].tls.certificateRefs[0]", &[8443]),
            ("spec.tls", &[80, 443, 8443]),
            ("spec.tls.frontend", &[443, 8443]),
            ("spec.tls.frontend.default", &[443]),
            ("spec.listeners[1].tls", &[443]),
        ] {
            tenant.apply(with_novel(&web, field)).await;
            tenant.condition("Gateway", "team/web", "Accepted", "ListenersNotValid").await;
            let status = tenant.get("Gateway", "team/web").await["status"]["listeners"].take();
            for (listener, port) in status.as_array().unwrap().iter().zip([80, 443, 8443]) {
                let is_named = listener.to_string().contains(&format!("{field}.novel"));
                assert_eq!(is_named, invalid.contains(&port), "{field}: {listener}");
            }
        }
        eventually("the listener to close", async || {
            ensure!(secured.send().await.is_err(), "it is served");
            Ok(())
        })
        .await;
        request.answers(200).await;
        site.finish().await;
    });
}

fn with_novel(object: &Value, field: &str) -> Value {
    let (mut object, pointer) =
        (object.clone(), format!("/{field}").replace(['.', '['], "/").replace(']', ""));
    object.pointer_mut(&pointer).unwrap()["novel"] = true.into();
    object
}
