//! A port in use never moves and is never shared, whatever happens to replicas, caches and records.

use std::{collections::BTreeSet, fs, path::Path, time::Duration};

use berth_testbed::{
    Bed, Envoy, Load, PortWatch, Record, Replica, Value, ensure, eventually, gateway, http_route, json,
};
use futures::{StreamExt, future::join_all, stream};

pub(crate) fn range(min: u16, max: u16) -> Value {
    json!({"portRange": {"min": min, "max": max}})
}

/// All that traffic to a Gateway depends on.
#[derive(Debug, PartialEq)]
pub(crate) struct Place {
    pub record: Record,
    targets: Vec<u16>,
    service: [Value; 2],
}

pub(crate) async fn place(bed: &Bed, gateway: &str) -> Place {
    bed.programmed(gateway).await;
    let record = bed.record(gateway).await;
    let mut targets = Vec::new();
    for (listener, claim) in &record.claims {
        targets.push(bed.target_port(gateway, listener.trim_start_matches("TCP/").parse().unwrap()).await);
        assert_eq!(targets.last(), Some(&claim.port), "{gateway}'s Service and record disagree");
    }
    let mut service = bed.service(gateway).await;
    Place {
        record,
        targets,
        service: [service["metadata"]["uid"].take(), service["spec"]["clusterIP"].take()],
    }
}

/// Tenants under load, whose places must stay as they were at first.
pub(crate) struct Residents {
    places: Vec<(&'static str, Place)>,
    load: Load,
    watch: PortWatch,
}

impl Residents {
    pub(crate) async fn new(bed: &Bed, envoy: &Envoy, gateways: &[&'static str]) -> Self {
        let load = Load::paced(Duration::from_millis(25));
        let mut residents = Self { places: Vec::new(), load, watch: bed.watch_ports() };
        for &gateway in gateways {
            let place = place(bed, gateway).await;
            for &port in &place.targets {
                envoy.request(port).reaches(gateway).await;
                residents.load.add(envoy.request(port), &[gateway]);
            }
            residents.places.push((gateway, place));
        }
        residents
    }

    pub(crate) async fn assert_unmoved(&self, bed: &Bed, after: &str) {
        println!("after {after}");
        bed.at_rest().await;
        for (gateway, before) in &self.places {
            assert_eq!(place(bed, gateway).await, *before, "{gateway} after {after}");
        }
        self.watch.assert_no_fault(bed).await;
        self.load.tally().assert_clean();
    }
}

fn overwrite_files(directory: &Path, content: &[u8]) -> usize {
    let overwrite = |path: &Path| match path.is_dir() {
        true => overwrite_files(path, content),
        false => fs::write(path, content).map(|()| 1).unwrap(),
    };
    fs::read_dir(directory).unwrap().map(|entry| overwrite(&entry.unwrap().path())).sum()
}

/// Kills all the replicas, does something to each one's cache, and starts them again.
pub(crate) async fn restart_all(bed: &Bed, to_cache: impl Fn(&Path)) {
    let replicas = bed.replicas();
    for replica in &replicas {
        replica.kill();
        to_cache(replica.cache_directory());
    }
    join_all(replicas.iter().map(Replica::start)).await;
    bed.leader().await;
}

pub(crate) fn delete(cache: &Path) {
    fs::remove_dir_all(cache).unwrap();
}

#[test]
fn no_port_moves_for_a_neighbour_a_renamed_listener_a_restart_or_a_lost_cache() {
    Bed::run(async |bed| {
        // Exactly as many ports as there will be listeners, so that first choices collide.
        bed.class("berth", range(20000, 20004)).await;
        let replicas = bed.start_replicas(3).await;
        for key in ["a/web", "c/web"] {
            bed.tenant(key, "berth").await;
            bed.apply(gateway(key, "berth", &[80, 8080])).await;
        }
        let envoy = bed.start_envoy("berth:0").await;
        let residents = Residents::new(bed, &envoy, &["a/web", "c/web"]).await;

        bed.tenant("b/web", "berth").await;
        envoy.request(bed.target_port("b/web", 80).await).reaches("b/web").await;
        residents.assert_unmoved(bed, "adding a Gateway between them").await;

        // From here on, a port that was chosen again could not come out the same.
        bed.class("berth", range(21000, 21999)).await;
        bed.apply(gateway("a/web", "berth", &[8080, 80])).await;
        let mut renamed = gateway("c/web", "berth", &[80, 8080]);
        renamed["spec"]["listeners"][0]["name"] = json!("http-8080");
        renamed["spec"]["listeners"][1]["name"] = json!("other");
        bed.apply(renamed).await;
        residents.assert_unmoved(bed, "reordering and renaming listeners").await;

        for replica in &replicas {
            replica.restart().await;
        }
        residents.assert_unmoved(bed, "restarting each replica").await;

        restart_all(bed, delete).await;
        residents.assert_unmoved(bed, "deleting every cache").await;

        restart_all(bed, |cache| assert!(overwrite_files(cache, &[0xa5; 5000]) > 0)).await;
        residents.assert_unmoved(bed, "filling every cache with rubbish").await;

        restart_all(bed, |cache| assert!(overwrite_files(cache, &[]) > 0)).await;
        residents.assert_unmoved(bed, "truncating every cache").await;
    });
}

const RUSH: usize = 200;

/// Creates many Gateways at once, and interrupts the leader when it has placed some.
async fn rush(bed: &Bed, interrupt: impl AsyncFnOnce(Replica, &PortWatch)) {
    // Few to spare, so that most claims are contested.
    bed.class("berth", range(20000, 20000 + RUSH as u16 + 20)).await;
    bed.start_replicas(3).await;
    bed.tenant("first/web", "berth").await;
    let envoy = bed.start_envoy("berth:0").await;
    let residents = Residents::new(bed, &envoy, &["first/web"]).await;
    let (leader, watch) = (bed.leader().await, &residents.watch);

    bed.backend("rush/web").await;
    let keys: Vec<String> = (0..RUSH).map(|number| format!("rush/gateway-{number}")).collect();
    let create = stream::iter(&keys)
        .for_each_concurrent(20, async |key| drop(bed.apply(gateway(key, "berth", &[80])).await));
    let midway = async {
        until_granted(watch, 10).await;
        assert!(watch.progress().1 < RUSH, "the leader was done before it was interrupted");
        interrupt(leader, watch).await;
    };
    tokio::join!(create, midway);
    until_granted(watch, RUSH + 1).await;

    let mut ports = BTreeSet::new();
    for key in &keys {
        bed.programmed(key).await;
    }
    bed.at_rest().await;
    let services = bed.list("Service").await;
    for key in &keys {
        let claim = bed.record(key).await.tcp(80).clone();
        let service =
            services.iter().find(|service| service["metadata"]["annotations"]["berth.dev/gateway"] == **key);
        assert_eq!(service.unwrap()["spec"]["ports"][0]["targetPort"], claim.port, "{key}");
        assert_eq!(claim.fleet, "berth:0");
        assert!(ports.insert(claim.port), "{key} shares {claim:?}");
    }
    assert!(ports.is_subset(&envoy.listening().await.into_iter().collect()));
    bed.apply(http_route("rush/web", "gateway-123", "web")).await;
    envoy.request(bed.target_port("rush/gateway-123", 80).await).reaches("rush/web").await;
    residents.assert_unmoved(bed, "the rush").await;
}

async fn until_granted(watch: &PortWatch, count: usize) {
    eventually(&format!("{count} Gateways to be granted a port"), async || {
        ensure!(watch.progress().1 >= count, "(recorded, granted) is {:?}", watch.progress());
        Ok(())
    })
    .await;
}

#[test]
fn two_hundred_gateways_get_distinct_ports_though_the_leader_is_killed_midway() {
    Bed::run(async |bed| rush(bed, async |leader, _| leader.kill()).await);
}

#[test]
fn two_hundred_gateways_get_distinct_ports_though_the_leader_is_paused_midway() {
    Bed::run(async |bed| {
        rush(bed, async |leader, watch| {
            leader.pause();
            // It wakes, with its old plans, while its successor is at work.
            bed.leader().await;
            until_granted(watch, (watch.progress().1 + 10).min(RUSH)).await;
            leader.resume();
        })
        .await;
    });
}
