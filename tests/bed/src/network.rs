//! The bed's network: one bridge, with no route out. The test, the API server and the backends have addresses
//! on the bridge itself. Each replica and each Envoy is a [`Host`] plugged into it.

use std::{
    fs::File,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    os::fd::AsFd,
    path::Path,
    sync::atomic::{AtomicU16, Ordering},
    thread,
};

use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use crate::netlink;

const LOOPBACK: u32 = 1;
/// Interface indexes are chosen here, clear of the tunnel devices that some kernels put in every namespace.
const BRIDGE: u32 = 100;
/// A hardware address that no host has.
const NOBODY: [u8; 6] = [2, 0, 0, 0, 0, 2];

pub(crate) const BRIDGE_IP: Ipv4Addr = ipv4(1);

/// The first address and the prefix of the API server's range for Services.
const CLUSTER_IPS: (Ipv4Addr, u8) = (Ipv4Addr::new(10, 96, 0, 0), 16);

const fn ipv4(number: u16) -> Ipv4Addr {
    let [high, low] = number.to_be_bytes();
    Ipv4Addr::new(10, 88, high, low)
}

/// The IPv6 address that goes with an IPv4 address of the bed.
pub(crate) fn ipv6(ip: Ipv4Addr) -> Ipv6Addr {
    Ipv6Addr::new(0xfd88, 0, 0, 0, 0, 0, 0, ip.to_bits() as u16)
}

fn add_addresses(link: u32, ip: Ipv4Addr) -> io::Result<()> {
    netlink::add_address(link, ip.into(), 16)?;
    if Path::new("/proc/sys/net/ipv6").exists() {
        netlink::add_address(link, IpAddr::V6(ipv6(ip)), 64)?;
    }
    Ok(())
}

pub(crate) struct Network {
    next: AtomicU16,
}

impl Network {
    pub(crate) fn create() -> io::Result<Self> {
        netlink::set_up(LOOPBACK)?;
        netlink::add_bridge(BRIDGE, "bed")?;
        add_addresses(BRIDGE, BRIDGE_IP)?;
        Ok(Self { next: AtomicU16::new(2) })
    }

    /// A further address for a server in the test's own process.
    pub(crate) fn add_address(&self) -> io::Result<Ipv4Addr> {
        let ip = ipv4(self.next.fetch_add(1, Ordering::Relaxed));
        add_addresses(BRIDGE, ip).map(|()| ip)
    }

    /// On loopback, an address makes its whole network local.
    pub(crate) fn add_cluster_ips(&self) -> io::Result<()> {
        netlink::add_address(LOOPBACK, CLUSTER_IPS.0.into(), CLUSTER_IPS.1)
    }

    pub(crate) fn add_host(&self) -> io::Result<Host> {
        let number = self.next.fetch_add(1, Ordering::Relaxed);
        let namespace = on_own_thread(|| {
            #[expect(deprecated, reason = "it is unsound only for the descriptor table, which stays shared")]
            rustix::thread::unshare(UnshareFlags::NEWNET)?;
            File::open("/proc/thread-self/ns/net")
        })?;
        let host = Host { ip: ipv4(number), link: BRIDGE + u32::from(number), namespace };
        netlink::add_veth(host.link, &format!("host{number}"), host.namespace.as_fd())?;
        netlink::set_bridge(host.link, Some(BRIDGE))?;
        host.enter(|| {
            netlink::set_up(LOOPBACK)?;
            netlink::set_up(host.link)?;
            add_addresses(host.link, host.ip)
        })?;
        Ok(host)
    }
}

/// A network namespace with an address on the bed's bridge.
pub struct Host {
    pub ip: Ipv4Addr,
    link: u32,
    namespace: File,
}

impl Host {
    /// Its other address, if the kernel has IPv6.
    pub fn ipv6(&self) -> Ipv6Addr {
        ipv6(self.ip)
    }

    /// Runs `action` on this host. Sockets that it opens and processes that it starts stay there.
    pub fn enter<T: Send>(&self, action: impl FnOnce() -> T + Send) -> T {
        on_own_thread(|| {
            move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Network))
                .expect("the bed owns the namespace");
            action()
        })
    }

    pub(crate) fn route_cluster_ips(&self) {
        self.enter(|| netlink::set_route(CLUSTER_IPS.0, CLUSTER_IPS.1, BRIDGE_IP)).expect("a route");
    }

    /// Silently drops every packet to and from the host, the test's own included.
    pub fn unplug(&self) {
        netlink::set_bridge(self.link, None).expect("the link exists");
    }

    pub fn plug(&self) {
        netlink::set_bridge(self.link, Some(BRIDGE)).expect("the link exists");
    }

    /// Silently drops the IPv4 packets between two hosts, which both still reach every other.
    pub fn sever(&self, other: &Host) {
        self.readdress(other, Some(NOBODY));
    }

    /// Undoes [`Host::sever`].
    pub fn rejoin(&self, other: &Host) {
        self.readdress(other, None);
    }

    fn readdress(&self, other: &Host, hardware: Option<[u8; 6]>) {
        for (from, to) in [(self, other), (other, self)] {
            from.enter(|| netlink::set_neighbour(from.link, to.ip, hardware)).expect("a neighbour entry");
        }
    }
}

/// A network namespace belongs to a thread, so one that changes it must not be used again.
fn on_own_thread<T: Send>(action: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(action).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
