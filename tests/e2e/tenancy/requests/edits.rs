//! SecurityPolicies change under requests that every version admits, and requests that none does.

use std::net::TcpListener;

use berth_testbed::{Bed, Load, Objects, Request, Value, ensure, eventually, json};

use super::{accepted, route};
use crate::{
    security::{
        key_server::KeyServer,
        site::{PASSWORD, WEB, api_key_auth, as_ann, basic_auth, policy, secret, user, with},
        tokens::Signer,
    },
    tenancy::site::Site,
};

#[test]
fn no_valid_edit_of_a_policy_refuses_a_valid_request_or_admits_another() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        let (tenant, _backend) = site.tenant("team").await;
        tenant.apply(secret("users", json!({".htpasswd": user("ann", PASSWORD)}))).await;
        tenant.apply(secret("keys", json!({"robot": PASSWORD}))).await;
        tenant
            .patch("Gateway", WEB, json!({"spec": {"allowedListeners": {"namespaces": {"from": "Same"}}}}))
            .await;
        tenant
            .apply(json!({
                "apiVersion": "gateway.networking.k8s.io/v1", "kind": "ListenerSet",
                "metadata": {"namespace": "team", "name": "set"},
                "spec": {
                    "parentRef": {"name": "web"},
                    "listeners": [{"name": "app", "port": 80, "protocol": "HTTP", "hostname": "app.test"}],
                },
            }))
            .await;
        let mut app = route("team/app", "app.test", &[("PathPrefix", "/")]);
        app["spec"]["parentRefs"] = json!([{"kind": "ListenerSet", "name": "set"}]);
        accepted(&tenant, app).await;
        let request = site.request(WEB, 80).await.host("app.test");
        let own = |spec| policy("app", "HTTPRoute", "app", spec);
        accepted(&tenant, own(tokens(1, "first"))).await;
        request.answers(401).await;

        // The customer has every credential that some version asks for.
        let customer = bearing(&as_ann(&request), 1, "shop", "admin").header("x-key", PASSWORD);
        customer.answers(200).await;
        let (mut customers, mut intruders) = (Load::default(), Load::default());
        let mut kept = Vec::new();
        for customer in [customer.clone(), customer.clone().http2()] {
            kept.push((customer.connect().await.unwrap(), customer.clone()));
            customers.add(customer, &[WEB]);
        }
        // The second would pass the keys of a lenient version with the rules of a strict one.
        for intruder in [request.clone(), bearing(&request, 2, "shop", "guest").http2()] {
            intruders.add(intruder, &[]);
        }
        let envoy = &site.bystander.envoy;
        let drains = envoy.stat("listener_manager.listener_modified").await;

        for round in 0..40 {
            let audience = format!("audience-{round}");
            tenant.apply(own(tokens(1, &audience))).await;
            // The later edits overtake one another.
            if round < 20 || round == 39 {
                bearing(&request, 1, &audience, "guest").answers(200).await;
            }
        }
        let admins = json!({"jwt": {"provider": "b", "claims": [{"name": "role", "values": ["admin"]}]}});
        let mut both = provider(1, "shop");
        both["name"] = "b".into();
        both["localJWKS"]["inline"] = json!({"keys": [Signer(1).key(), Signer(2).key()]}).to_string().into();
        both["claimToHeaders"] = json!([{"claim": "role", "header": "x-role"}]);
        let lenient = json!({
            "jwt": {"optional": true, "providers": [both]},
            "authorization": {"rules": [{"action": "Allow", "principal": admins}]},
        });
        let (server, mut fetching) = (KeyServer::default(), tokens(1, "remote"));
        server.publish(Signer(1).key_set());
        let port = server.serve(TcpListener::bind((bed.ip(), 0)).unwrap(), None);
        let remote = fetching["jwt"]["providers"][0].as_object_mut().unwrap();
        remote.remove("localJWKS");
        remote.insert("remoteJWKS".into(), json!({"uri": format!("http://{}:{port}/keys", bed.ip())}));
        let mut asking = tokens(1, "asked");
        asking["extAuth"] = json!({"http": {"backendRefs": [{"name": "web", "port": 80}]}});
        let versions = [
            (fetching, bearing(&request, 1, "remote", "guest")),
            (asking, bearing(&request, 1, "asked", "guest")),
            (lenient, bearing(&request, 2, "shop", "admin")),
            (json!({"apiKeyAuth": api_key_auth()}), with(&request, "x-key", PASSWORD)),
            (tokens(1, "other"), bearing(&request, 1, "other", "guest")),
            (json!({"basicAuth": basic_auth()}), as_ann(&request)),
        ];
        for (spec, admitted) in versions.iter().cycle().take(18) {
            tenant.apply(own(spec.clone())).await;
            admitted.answers(200).await;
        }

        tenant.apply(own(tokens(1, "other"))).await;
        enforce(&tenant, &request).await;
        for (connection, customer) in &mut kept {
            assert_eq!(connection.send(customer).await.unwrap().status, 200);
        }
        assert_eq!(envoy.stat("listener_manager.listener_modified").await, drains);
        eventually("Envoy to let go of the earlier versions", async || {
            let dump = envoy.config_dump().await.to_string();
            ensure!(dump.contains("team/app/0") && !dump.contains("team/app/0/"), "it has them");
            Ok(())
        })
        .await;

        customers.stop().await.assert_clean();
        let tally = intruders.stop().await;
        assert!(tally.sent > 0 && tally.crossed == 0, "{tally:#?}");
        site.finish().await;
    });
}

/// Enforces a policy at each level, from the inside, so that every one moves as the next comes, and again as it goes.
async fn enforce(tenant: &Objects, request: &Request) {
    let levels =
        [("ListenerSet", "set", Some("app")), ("ListenerSet", "set", None), ("Gateway", "web", None)];
    let names = ["listener", "set", "gateway"];
    let holder = |audiences: &[&str]| with(request, "x-token", &Signer(1).token(json!({"aud": audiences})));
    for (at, (kind, target, section)) in levels.into_iter().enumerate() {
        let passes_so_far = holder(&[&["other"], &names[..at]].concat());
        passes_so_far.answers(200).await;
        let mut enforced = policy(names[at], kind, target, tokens(1, names[at]));
        enforced["spec"]["enforced"] = true.into();
        if let Some(section) = section {
            enforced["spec"]["targetRefs"][0]["sectionName"] = section.into();
        }
        accepted(tenant, enforced).await;
        passes_so_far.answers(403).await;
    }
    for at in (0..names.len()).rev() {
        tenant.delete("SecurityPolicy", &format!("team/{}", names[at])).await;
        holder(&[&["other"], &names[..at]].concat()).answers(200).await;
    }
}

fn provider(signer: u8, audience: &str) -> Value {
    let mut provider = Signer(signer).provider("a");
    provider["audiences"] = json!(["shop", audience]);
    provider["extractFrom"] = json!({"headers": [{"name": "x-token"}]});
    provider
}

fn tokens(signer: u8, audience: &str) -> Value {
    json!({"jwt": {"providers": [provider(signer, audience)]}})
}

fn bearing(request: &Request, signer: u8, audience: &str, role: &str) -> Request {
    with(request, "x-token", &Signer(signer).token(json!({"aud": audience, "role": role})))
}
