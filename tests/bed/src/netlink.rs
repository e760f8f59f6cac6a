//! The few rtnetlink requests that wire the bed, so that it needs no `ip` program. Each acts on the network
//! namespace of the calling thread. Constants are those of `linux/{rtnetlink,if_link,neighbour}.h`.

use std::{
    io,
    net::{IpAddr, Ipv4Addr},
    os::fd::{AsRawFd, BorrowedFd},
};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with};

const RTM_NEWLINK: u16 = 16;
const RTM_NEWADDR: u16 = 20;
const RTM_NEWROUTE: u16 = 24;
const RTM_NEWNEIGH: u16 = 28;
const RTM_DELNEIGH: u16 = 29;
const NLM_F_REQUEST_ACK: u16 = 0x5;
const NLM_F_REPLACE: u16 = 0x100;
const NLM_F_CREATE: u16 = 0x400;
const IFF_UP: u32 = 1;
const IFLA_ADDRESS: u16 = 1;
const IFLA_IFNAME: u16 = 3;
const IFLA_MASTER: u16 = 10;
const IFLA_LINKINFO: u16 = 18;
const IFLA_NET_NS_FD: u16 = 28;
const IFLA_INFO_KIND: u16 = 1;
const IFLA_INFO_DATA: u16 = 2;
const VETH_INFO_PEER: u16 = 1;
const IFA_LOCAL: u16 = 2;
const IFA_F_NODAD: u8 = 2;
const RTA_DST: u16 = 1;
const RTA_GATEWAY: u16 = 5;
const RT_TABLE_MAIN: u8 = 254;
const RTPROT_STATIC: u8 = 4;
const RTN_UNICAST: u8 = 1;
const NDA_DST: u16 = 1;
const NDA_LLADDR: u16 = 2;
const NUD_PERMANENT: u16 = 0x80;
const HEADER_LENGTH: usize = 16;

/// Creates a bridge. Its hardware address is fixed, or it would change as ports come and go.
pub(crate) fn add_bridge(index: u32, name: &str) -> io::Result<()> {
    let kind = attribute(IFLA_LINKINFO, &attribute(IFLA_INFO_KIND, b"bridge"));
    let hardware = attribute(IFLA_ADDRESS, &[2, 0, 0, 0, 0, 1]);
    request(RTM_NEWLINK, NLM_F_CREATE, &[link(index, IFF_UP), named(name), hardware, kind].concat())
}

/// Creates a veth pair. Both ends have `index`, and the far one is `eth0` in `namespace`.
pub(crate) fn add_veth(index: u32, name: &str, namespace: BorrowedFd) -> io::Result<()> {
    let namespace = attribute(IFLA_NET_NS_FD, &namespace.as_raw_fd().to_ne_bytes());
    let peer = attribute(VETH_INFO_PEER, &[link(index, 0), named("eth0"), namespace].concat());
    let info = [attribute(IFLA_INFO_KIND, b"veth"), attribute(IFLA_INFO_DATA, &peer)].concat();
    request(
        RTM_NEWLINK,
        NLM_F_CREATE,
        &[link(index, IFF_UP), named(name), attribute(IFLA_LINKINFO, &info)].concat(),
    )
}

pub(crate) fn set_up(index: u32) -> io::Result<()> {
    request(RTM_NEWLINK, 0, &link(index, IFF_UP))
}

/// Plugs a link into a bridge, or with `None` pulls it out.
pub(crate) fn set_bridge(index: u32, bridge: Option<u32>) -> io::Result<()> {
    let master = attribute(IFLA_MASTER, &bridge.unwrap_or(0).to_ne_bytes());
    request(RTM_NEWLINK, 0, &[link(index, 0), master].concat())
}

pub(crate) fn add_address(index: u32, address: IpAddr, prefix: u8) -> io::Result<()> {
    let (family, octets) = match address {
        IpAddr::V4(address) => (AddressFamily::INET, address.octets().to_vec()),
        IpAddr::V6(address) => (AddressFamily::INET6, address.octets().to_vec()),
    };
    let header = [[family.as_raw() as u8, prefix, IFA_F_NODAD, 0], index.to_ne_bytes()].concat();
    request(RTM_NEWADDR, NLM_F_CREATE, &[header, attribute(IFA_LOCAL, &octets)].concat())
}

pub(crate) fn set_route(network: Ipv4Addr, prefix: u8, gateway: Ipv4Addr) -> io::Result<()> {
    let family = AddressFamily::INET.as_raw() as u8;
    let header = vec![family, prefix, 0, 0, RT_TABLE_MAIN, RTPROT_STATIC, 0, RTN_UNICAST, 0, 0, 0, 0];
    let route = [header, attribute(RTA_DST, &network.octets()), attribute(RTA_GATEWAY, &gateway.octets())];
    request(RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE, &route.concat())
}

/// Fixes the hardware address to which packets for `ip` are sent, or with `None` lets ARP find it again.
pub(crate) fn set_neighbour(index: u32, ip: Ipv4Addr, hardware: Option<[u8; 6]>) -> io::Result<()> {
    let family = [AddressFamily::INET.as_raw() as u8, 0, 0, 0];
    let header = [&family[..], &index.to_ne_bytes(), &NUD_PERMANENT.to_ne_bytes(), &[0, 0]].concat();
    let entry = [header, attribute(NDA_DST, &ip.octets())].concat();
    match hardware {
        Some(hardware) => request(
            RTM_NEWNEIGH,
            NLM_F_CREATE | NLM_F_REPLACE,
            &[entry, attribute(NDA_LLADDR, &hardware)].concat(),
        ),
        None => request(RTM_DELNEIGH, 0, &entry),
    }
}

/// An `ifinfomsg` that sets `flags` and leaves the others.
fn link(index: u32, flags: u32) -> Vec<u8> {
    [0, index, flags, flags].map(u32::to_ne_bytes).concat()
}

fn named(name: &str) -> Vec<u8> {
    attribute(IFLA_IFNAME, format!("{name}\0").as_bytes())
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(value.len() as u16 + 4).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn request(kind: u16, flags: u16, body: &[u8]) -> io::Result<()> {
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let length = ((HEADER_LENGTH + body.len()) as u32).to_ne_bytes();
    let flags = (flags | NLM_F_REQUEST_ACK).to_ne_bytes();
    send(&socket, &[&length[..], &kind.to_ne_bytes(), &flags, &[0; 8], body].concat(), SendFlags::empty())?;
    // The answer is a header and a negated errno; the rest of the datagram is dropped.
    let mut answer = [0; HEADER_LENGTH + 4];
    recv(&socket, &mut answer, RecvFlags::empty())?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(-code)),
    }
}
