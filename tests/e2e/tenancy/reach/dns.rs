//! A DNS server that every process in the bed asks, with the search domain `search.test`.

use std::{
    collections::HashMap,
    fs,
    net::Ipv4Addr,
    process::Command,
    sync::{Arc, Mutex},
};

use berth_testbed::Bed;
use tokio::net::UdpSocket;

const HEADER: usize = 12;
const SERVER_FAILURE: u8 = 2;
const NO_SUCH_NAME: u8 = 3;

#[derive(Default)]
struct Name {
    address: Option<Ipv4Addr>,
    fails: bool,
    queries: usize,
}

#[derive(Clone, Default)]
pub(super) struct Dns(Arc<Mutex<HashMap<String, Name>>>);

impl Dns {
    pub(super) async fn start(bed: &Bed) -> Self {
        let (dns, socket) = (Self::default(), UdpSocket::bind((bed.ip(), 53)).await.unwrap());
        let file = bed.directory().join("resolv.conf");
        fs::write(&file, format!("nameserver {}\nsearch search.test\noptions ndots:5\n", bed.ip())).unwrap();
        // The bed's mounts are its own.
        assert!(
            Command::new("mount").arg("--bind").arg(file).arg("/etc/resolv.conf").status().unwrap().success()
        );
        let server = dns.clone();
        tokio::spawn(async move {
            let mut query = [0; 512];
            while let Ok((length, client)) = socket.recv_from(&mut query).await {
                let _ = socket.send_to(&server.answer(&query[..length]), client).await;
            }
        });
        dns
    }

    fn with<T>(&self, name: &str, action: impl FnOnce(&mut Name) -> T) -> T {
        action(self.0.lock().unwrap().entry(name.to_owned()).or_default())
    }

    pub(super) fn set(&self, name: &str, address: impl Into<Option<Ipv4Addr>>) {
        self.with(name, |held| (held.address, held.fails) = (address.into(), false));
    }

    /// Until the name is set again.
    pub(super) fn fail(&self, name: &str) {
        self.with(name, |held| held.fails = true);
    }

    pub(super) fn queries(&self, name: &str) -> usize {
        self.with(name, |held| held.queries)
    }

    fn answer(&self, query: &[u8]) -> Vec<u8> {
        let (mut labels, mut at) = (Vec::new(), HEADER);
        while let length @ 1.. = usize::from(query[at]) {
            labels.push(String::from_utf8_lossy(&query[at + 1..=at + length]));
            at += length + 1;
        }
        let asks_for_ipv4 = query[at + 1..at + 3] == [0, 1];
        let (code, address) = self.with(&labels.join("."), |held| {
            held.queries += 1;
            match held.address {
                _ if held.fails => (SERVER_FAILURE, None),
                None => (NO_SUCH_NAME, None),
                address => (0, address.filter(|_| asks_for_ipv4)),
            }
        });
        let header =
            [query[0], query[1], 0x85, 0x80 | code, 0, 1, 0, u8::from(address.is_some()), 0, 0, 0, 0];
        // The question's name by its offset, the type A, the class IN, a time to live of 1 s, and the length.
        let record = address.map(|it| [&[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4][..], &it.octets()].concat());
        [&header[..], &query[HEADER..at + 5], &record.unwrap_or_default()].concat()
    }
}
