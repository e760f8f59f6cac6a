//! What kube-proxy does for the Services of Gateways: it passes what is sent to a cluster IP on to a fleet's Envoys.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::util::intstr::IntOrString};
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream, UdpSocket},
    time::timeout,
};

use crate::{Bed, Envoy, process::lock};

const FLEET: &str = "berth.dev/fleet";
const UDP_ANSWER: Duration = Duration::from_secs(5);

/// A cluster IP and a port, and whether it is for UDP.
type Front = (SocketAddr, bool);

#[derive(Default)]
struct State {
    /// The fleet and the container port, while a Service has them. Once a front is bound it stays so.
    targets: HashMap<Front, Option<(String, u16)>>,
    envoys: HashMap<String, Vec<Ipv4Addr>>,
    turn: usize,
}

#[derive(Clone, Default)]
pub struct ServiceProxy(Arc<Mutex<State>>);

impl Bed {
    /// From now on the test, and each Envoy that is [added](ServiceProxy::add), can dial a Gateway's IPv4 cluster IP.
    pub fn start_service_proxy(&self) -> ServiceProxy {
        self.network.add_cluster_ips().expect("the bed owns the namespace");
        let proxy = ServiceProxy::default();
        let events = watcher(Api::<Service>::all(self.client()), watcher::Config::default().labels(FLEET));
        let (mut events, following) = (events.default_backoff().boxed(), proxy.clone());
        tokio::spawn(async move {
            let mut fronts: HashMap<String, Vec<Front>> = HashMap::new();
            while let Some(event) = events.next().await {
                let (service, exists) = match event {
                    Ok(watcher::Event::Apply(service) | watcher::Event::InitApply(service)) => {
                        (service, true)
                    }
                    Ok(watcher::Event::Delete(service)) => (service, false),
                    _ => continue,
                };
                let (uid, targets) =
                    (service.uid().unwrap_or_default(), targets(&service).filter(|_| exists));
                let targets = targets.unwrap_or_default();
                let old = fronts.insert(uid, targets.iter().map(|(front, _)| *front).collect());
                following.replace(old.unwrap_or_default(), targets);
            }
        });
        proxy
    }
}

fn targets(service: &Service) -> Option<Vec<(Front, (String, u16))>> {
    let (spec, fleet) = (service.spec.as_ref()?, service.annotations().get(FLEET)?);
    let ip = spec.cluster_ip.as_ref()?.parse::<IpAddr>().ok().filter(IpAddr::is_ipv4)?;
    let pointed = spec.ports.iter().flatten().filter_map(|port| {
        let Some(IntOrString::Int(target)) = port.target_port else { return None };
        let front = (SocketAddr::new(ip, port.port as u16), port.protocol.as_deref() == Some("UDP"));
        Some((front, (fleet.clone(), target as u16)))
    });
    Some(pointed.collect())
}

impl ServiceProxy {
    /// Makes the Envoy an endpoint of its fleet's Services, and lets it dial any.
    pub fn add(&self, fleet: &str, envoy: &Envoy) {
        envoy.host().route_cluster_ips();
        lock(&self.0).envoys.entry(fleet.into()).or_default().push(envoy.host().ip);
    }

    /// Its connections stay open.
    pub fn remove(&self, envoy: &Envoy) {
        lock(&self.0).envoys.values_mut().for_each(|ips| ips.retain(|ip| *ip != envoy.host().ip));
    }

    fn replace(&self, old: Vec<Front>, new: Vec<(Front, (String, u16))>) {
        let mut state = lock(&self.0);
        state.targets.extend(old.into_iter().map(|front| (front, None)));
        for (front, target) in new {
            if state.targets.insert(front, Some(target)).is_none() {
                let proxy = self.clone();
                tokio::spawn(async move {
                    let served =
                        if front.1 { proxy.serve_udp(front).await } else { proxy.serve_tcp(front).await };
                    served.unwrap_or_else(|error| panic!("cannot serve {}: {error:#}", front.0));
                });
            }
        }
    }

    fn endpoint(&self, front: Front) -> Result<SocketAddr> {
        let state = &mut *lock(&self.0);
        let (fleet, port) = state.targets[&front].as_ref().context("no Service has it")?;
        let ips = state.envoys.get(fleet).filter(|ips| !ips.is_empty()).context("its fleet has no Envoy")?;
        state.turn += 1;
        Ok((ips[state.turn % ips.len()], *port).into())
    }

    async fn serve_tcp(self, front: Front) -> Result<()> {
        let listener = TcpListener::bind(front.0).await?;
        loop {
            let ((mut client, _), endpoint) = (listener.accept().await?, self.endpoint(front));
            tokio::spawn(async move {
                let mut envoy = TcpStream::connect(endpoint?).await?;
                client.set_nodelay(true).and(envoy.set_nodelay(true))?;
                anyhow::Ok(copy_bidirectional(&mut client, &mut envoy).await?)
            });
        }
    }

    /// Each datagram gets one answer at most.
    async fn serve_udp(self, front: Front) -> Result<()> {
        let socket = Arc::new(UdpSocket::bind(front.0).await?);
        loop {
            let mut datagram = vec![0; 2048];
            let (length, client) = socket.recv_from(&mut datagram).await?;
            let (socket, endpoint) = (socket.clone(), self.endpoint(front));
            tokio::spawn(async move {
                let onward = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
                onward.send_to(&datagram[..length], endpoint?).await?;
                let length = timeout(UDP_ANSWER, onward.recv(&mut datagram)).await??;
                anyhow::Ok(socket.send_to(&datagram[..length], client).await?)
            });
        }
    }
}
