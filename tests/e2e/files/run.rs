//! Tests of `berth run`.

use std::{
    fs,
    net::{Ipv4Addr, TcpListener},
    process::Command,
    sync::Arc,
    time::Duration,
};

use berth_testbed::{
    Backend, Bed, Load, Process, Request, Value, ensure, eventually, gateway, http_route, json, program,
    repository,
};

use super::{documents, save};

fn command(bed: &Bed, path: &str) -> Command {
    let mut command = bed.berth();
    command.env("HOME", bed.directory()).env("TMPDIR", bed.directory()).env("PATH", program(""));
    command.args(["run", "-f", path, "--", "--concurrency", "1"]);
    command
}

/// Where it says that a Gateway is.
async fn port(run: &Process, gateway: &str) -> u16 {
    let line = run.logged(&[&format!("Gateway {gateway} TCP/"), " is on 127.0.0.1:"]).await;
    line.rsplit(':').next().unwrap().parse().unwrap()
}

fn local(port: u16) -> Request {
    Request::to((Ipv4Addr::LOCALHOST, port))
}

async fn closed(port: u16) {
    eventually(&format!("port {port} to close"), async || {
        Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map(drop)?)
    })
    .await;
}

/// Each tenant is a Gateway on port 8000, its route and its backend.
fn site(tenants: &[(&str, &Backend)]) -> String {
    let objects = |(name, backend): &(&str, &Backend)| -> [Value; 4] {
        let key = format!("t/{name}");
        let slice = Backend::endpoint_slice(&key, &[backend]);
        [gateway(&key, "berth", &[8000]), http_route(&key, name, name), Backend::service(&key), slice]
    };
    documents(&tenants.iter().flat_map(objects).collect::<Vec<_>>())
}

#[test]
fn it_follows_edits_outlasts_a_bad_one_and_keeps_its_ports_across_restarts() {
    Bed::options().without_api_server().run(async |bed| {
        let (one, two) = (bed.start_backend("one").await, bed.start_backend("two").await);
        fs::create_dir(bed.directory().join("site")).unwrap();
        let folder = bed.directory().join("site").display().to_string();
        let write = |text: String| save(bed, "site/all.yaml", text);
        let start = |name: &str| -> Arc<Process> { bed.start(name, &mut command(bed, &folder)) };
        write(site(&[("a", &one), ("c", &one)]));
        let run = start("first");
        assert_eq!([port(&run, "t/a").await, port(&run, "t/c").await], [8000, 10_000]);
        let mut load = Load::paced(Duration::from_millis(2));
        load.add(local(8000), &["one", "two"]);

        write(site(&[("b", &one), ("c", &one), ("a", &two)]));
        local(8000).reaches("two").await;
        local(port(&run, "t/b").await).reaches("one").await;

        let refusal = tokio::process::Command::from(command(bed, &folder)).output().await.unwrap();
        assert!(
            String::from_utf8_lossy(&refusal.stderr).contains("if another `berth run` has it"),
            "{refusal:?}"
        );

        for (bad, cause) in
            [("{", "is not valid YAML"), (&*http_route("t/x", "a", "gone").to_string(), "t/gone")]
        {
            save(bed, "site/more.yaml", bad);
            run.logged(&["more.yaml:", cause]).await;
            load.run_for(50).await;
        }
        write(site(&[("b", &one), ("c", &two), ("a", &two)]));
        load.run_for(300).await;
        assert_eq!(local(10_000).echo().await.backend, "one");
        fs::remove_file(bed.directory().join("site/more.yaml")).unwrap();
        local(10_000).reaches("two").await;
        load.stop().await.assert_clean();
        assert!(run.log().contains(r#""gateway_name":"a""#), "Envoy's access log is on standard output");

        // Its Envoy goes with it, however it ends.
        run.kill();
        closed(8000).await;
        let run = start("second");
        assert_eq!(
            [port(&run, "t/a").await, port(&run, "t/b").await, port(&run, "t/c").await],
            [8000, 10_001, 10_000]
        );

        write(site(&[("renamed", &one), ("c", &two)]));
        assert_eq!(port(&run, "t/renamed").await, 8000);
        local(8000).reaches("one").await;
        closed(10_001).await;
        assert!(run.stop().await.success());
        assert!(local(8000).send().await.is_err());
    });
}

#[test]
fn the_example_runs_and_what_stops_it_from_starting_is_named() {
    Bed::options().without_api_server().run(async |bed| {
        let example = repository().join("examples/local/site.yaml").display().to_string();
        let broken = save(bed, "broken.json", json!({"apiVersion": "v1", "kind": "Service"}).to_string());
        for (path, envoy, code, cause) in [
            (&example, "/none", 2, "put Envoy 1.39 or later on PATH"),
            (&example, "/bin/true", 2, "is not Envoy"),
            (&broken, "envoy", 1, "broken.json:1: error: Service: metadata.name: is required"),
        ] {
            let output = command(bed, path).env("BERTH_ENVOY", envoy).output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.code() == Some(code) && said.contains(cause), "{output:?}");
        }

        let backend = tokio::net::TcpListener::bind("127.0.0.1:3000").await.unwrap();
        let run = bed.start("first", &mut command(bed, &example));
        local(port(&run, "default/web").await).path("/old/page").answers(302).await;
        tokio::select! {
            answer = async { local(port(&run, "default/preview").await).send().await } => panic!("{answer:?}"),
            _ = backend.accept() => {}
        }
        assert!(run.stop().await.success());

        // A port does not move even when something else has taken it meanwhile.
        let squatter = TcpListener::bind("127.0.0.1:8080").unwrap();
        let run = bed.start("second", &mut command(bed, &example));
        run.logged(&["Envoy rejected default/web/"]).await;
        local(port(&run, "default/preview").await).path("/old").answers(302).await;
        drop(squatter);
        eventually("Envoy to bind the port", async || {
            ensure!(local(8080).path("/old").send().await?.status == 302);
            Ok(())
        })
        .await;
    });
}
