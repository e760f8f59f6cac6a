//! Namespaces that share one Gateway through ListenerSets keep their hostnames and ports, whatever the oldest of them does.

use berth::base::names::OWNED_CONDITION;
use berth_testbed::{
    Authority, Bed, Crds, Load, Objects, Request, Value, condition, ensure, eventually, gateway, http_route,
    json, timed,
};

use super::site::Site;

const SHARED: &str = "infra/web";

fn listener(name: &str, protocol: &str, port: u16, hostname: &str) -> Value {
    let mut listener = json!({"name": name, "protocol": protocol, "port": port});
    if !hostname.is_empty() {
        listener["hostname"] = hostname.into();
    }
    if protocol == "HTTPS" {
        listener["tls"] = json!({"certificateRefs": [{"name": "web"}]});
    }
    listener
}

fn listener_set(namespace: &str, listeners: &[Value]) -> Value {
    json!({
        "apiVersion": "gateway.networking.k8s.io/v1", "kind": "ListenerSet",
        "metadata": {"namespace": namespace, "name": "web"},
        "spec": {"parentRef": {"namespace": "infra", "name": "web"}, "listeners": listeners},
    })
}

async fn share_a_gateway(bed: &Bed) {
    let mut shared = gateway(SHARED, "berth", &[80]);
    shared["spec"]["allowedListeners"] = json!({"namespaces": {"from": "All"}});
    bed.apply(shared).await;
    bed.programmed(SHARED).await;
}

/// The admin of a new namespace with a backend, and a route to it for the ListenerSet that it has yet to make.
async fn guest(bed: &Bed, namespace: &str) -> Objects {
    let (tenant, key) = (bed.namespace_admin(namespace).await, format!("{namespace}/web"));
    bed.backend(&key).await;
    let mut route = http_route(&key, "web", "web");
    route["spec"]["parentRefs"][0]["kind"] = "ListenerSet".into();
    tenant.apply(route).await;
    tenant
}

/// Waits until a condition of the first listener has this reason, and returns the whole status.
async fn first_listener(objects: &Objects, namespace: &str, r#type: &str, reason: &str) -> Value {
    let is_told = |set: &Value| {
        condition(&set["status"]["listeners"][0], r#type).is_some_and(|it| {
            it["reason"] == reason && it["observedGeneration"] == set["metadata"]["generation"]
        })
    };
    objects.until("ListenerSet", &format!("{namespace}/web"), reason, is_told).await["status"].take()
}

/// The exit code and the output of a command.
async fn berth(bed: &Bed, arguments: &str) -> (Option<i32>, String) {
    let output =
        tokio::process::Command::from(bed.berth()).args(arguments.split(' ')).output().await.unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn the_oldest_guest_of_a_gateway_takes_nothing_from_its_neighbour() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        share_a_gateway(bed).await;
        let (old, new) = (guest(bed, "t00").await, guest(bed, "t01").await);
        let authority = Authority::new("ca");
        old.apply(authority.issue(&["t00.example"]).secret("t00/web")).await;
        new.apply(authority.issue(&["t01.example"]).secret("t01/web")).await;
        let own = [listener("https", "HTTPS", 443, "t00.example")];
        old.apply(listener_set("t00", &own)).await;
        first_listener(&old, "t00", "Programmed", "Programmed").await;

        let (plain, secure) = (site.request(SHARED, 80).await, site.request(SHARED, 443).await);
        let [plain, neighbour, itself] = [
            plain.host("app.t01.example"),
            secure.clone().tls("t01.example", &authority.pem()),
            secure.tls("t00.example", &authority.pem()),
        ];
        let theirs =
            [listener("http", "HTTP", 80, "*.t01.example"), listener("https", "HTTPS", 443, "t01.example")];
        new.apply(listener_set("t01", &theirs)).await;
        let ((), took) = timed("the first 200", async || plain.send().await?.ok().map(drop)).await;
        println!("a new guest's first 200 took {took:?}");
        let mut load = Load::default();
        for (request, backend) in [(&plain, "t01/web"), (&neighbour, "t01/web"), (&itself, "t00/web")] {
            request.reaches(backend).await;
            load.add(request.clone(), &[backend]);
        }

        for (edit, reason) in [
            (listener("edit", "HTTPS", 443, "t01.example"), "HostnameConflict"),
            (listener("edit", "HTTP", 443, "plain.t00.example"), "ProtocolConflict"),
            (listener("edit", "HTTP", 80, ""), "HostnameNotAllowed"),
            (listener("edit", "HTTP", 80, "app.t01.example"), "HostnameConflict"),
        ] {
            old.apply(listener_set("t00", &[edit, own[0].clone()])).await;
            let status = first_listener(&old, "t00", "Accepted", reason).await;
            assert!(!status.to_string().contains("t01/"), "{status}");
            load.run_for(30).await;
        }
        eventually("the operator to be told who won", async || {
            let (code, text) = berth(bed, "hostnames app.t01.example").await;
            let told =
                "*.t01.example at infra/web belongs to namespace t01, so ListenerSet t00/web is refused";
            ensure!(code == Some(1) && text.contains(told) && !text.contains("t00.example"), "{text}");
            let contested = site
                .bystander
                .replica
                .try_metrics()
                .await?
                .labelled("berth_hostname_claims", &[("state", "contested")]);
            ensure!(contested == Some(2.0), "{contested:?} claims are contested, and not one with its copy");
            Ok(())
        })
        .await;

        let ports = (0..63).map(|it| listener(&format!("tcp-{it}"), "TCP", 7063 - it, ""));
        old.apply(listener_set("t00", &ports.chain(own).collect::<Vec<_>>())).await;
        let status = first_listener(&old, "t00", "Programmed", "Programmed").await;
        assert_eq!(condition(&status["listeners"][8], "Accepted").unwrap()["reason"], "PortUnavailable");
        new.apply(listener_set(
            "t01",
            &[&[listener("more", "HTTP", 8080, "t01.example")], &theirs[..]].concat(),
        ))
        .await;
        site.request(SHARED, 8080).await.host("t01.example").reaches("t01/web").await;
        load.stop().await.assert_clean();

        let grant = json!({
            "apiVersion": "berth.dev/v1alpha1", "kind": "HostnameClaim", "metadata": {"name": "grant"},
            "spec": {"scope": SHARED, "hostname": "app.t01.example", "namespace": "t00"},
        });
        assert!(old.try_apply(&grant).await.is_err() && old.try_list("HostnameClaim").await.is_err());
        bed.apply(grant).await;
        plain.answers(421).await;
        let (_, text) = berth(bed, "explain infra/web http://app.t01.example/").await;
        assert!(
            text.contains("421, because the listener's namespace does not own app.t01.example"),
            "{text}"
        );
        old.apply(listener_set("t00", &[listener("app", "HTTP", 80, "app.t01.example")])).await;
        plain.reaches("t00/web").await;
        let (_, text) = berth(bed, "hostnames -n t00 -o json app.t01.example").await;
        let listed: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(listed["claims"][0]["objects"], json!(["grant"]));
        let (_, text) = berth(bed, "uninstall --purge --dry-run").await;
        assert!(
            text.contains("would delete HostnameClaim t01-example-") && !text.contains("grant"),
            "{text}"
        );
        site.finish().await;
    });
}

/// Without the CRD, statuses are those of a release that has no claims.
#[test]
fn guests_are_served_while_their_claims_are_first_made_and_keep_them_through_a_restore() {
    Bed::options().crds(Crds::all().without("hostnameclaims")).run(async |bed| {
        let site = Site::start_with(bed, &["--set=classes.berth.parameters.hostnames.quarantine=2s"]).await;
        share_a_gateway(bed).await;
        let web: Request = site.request(SHARED, 80).await;
        let mut load = Load::default();
        let names = [
            ("a", "*.x.example", "any.x.example"),
            ("b", "b.x.example", "b.x.example"),
            ("c", "c.example", "c.example"),
        ];
        for (namespace, hostname, host) in names {
            let tenant = guest(bed, namespace).await;
            tenant.apply(listener_set(namespace, &[listener("http", "HTTP", 80, hostname)])).await;
            first_listener(&tenant, namespace, "Programmed", "Programmed").await;
            web.clone().host(host).reaches(&format!("{namespace}/web")).await;
            load.add(web.clone().host(host), &[&format!("{namespace}/web")]);
        }
        bed.install(Crds::berth()).await;
        for (namespace, ..) in names {
            first_listener(bed, namespace, OWNED_CONDITION, "Owned").await;
        }
        let rival = listener_set("d", &[listener("http", "HTTP", 80, "c.example")]);
        guest(bed, "d").await.apply(&rival).await;
        first_listener(bed, "d", "Accepted", "HostnameConflict").await;
        load.run_for(30).await;
        load.stop().await.assert_clean();

        let of_name = async || -> Vec<Value> {
            bed.list("HostnameClaim")
                .await
                .into_iter()
                .filter(|it| it["spec"]["hostname"] == "c.example")
                .collect()
        };
        let saved = eventually("the contested claim's copy", async || {
            let claims = of_name().await;
            ensure!(claims.len() == 2, "{claims:?}");
            Ok(claims)
        })
        .await;
        // After the quarantine the rival has the name, as it does when it is restored first.
        bed.delete("ListenerSet", "c/web").await;
        web.clone().host("c.example").reaches("d/web").await;
        bed.apply(listener_set("c", &[listener("http", "HTTP", 80, "c.example")])).await;
        first_listener(bed, "c", "Accepted", "HostnameConflict").await;
        for mut claim in saved {
            let name = claim["metadata"]["name"].take();
            if !bed.exists("HostnameClaim", name.as_str().unwrap()).await {
                claim["metadata"] = json!({"name": name});
                bed.apply(claim).await;
            }
        }
        web.clone().host("c.example").reaches("c/web").await;
        first_listener(bed, "d", "Accepted", "HostnameConflict").await;
        site.finish().await;
    });
}
