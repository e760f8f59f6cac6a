//! Picks the replica that owns an Envoy, from the names of the replicas' pods. Replicas of two releases must
//! agree.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use consistent_hash::{Node, RingHash, StaticHashRing};

use crate::base::{
    digest::digest,
    fleet::{FleetId, NodeId},
};

/// Keeps the busiest replica within about a tenth of the mean.
const POINTS_PER_REPLICA: usize = 1024;

pub struct Ring(StaticHashRing<'static, Text, (), Digest>);

impl Ring {
    pub fn new(pods: impl IntoIterator<Item = Arc<str>>) -> Self {
        let nodes = pods.into_iter().map(|pod| Node::new(Text(pod)).quantity(POINTS_PER_REPLICA));
        Self(StaticHashRing::new(Digest, nodes))
    }

    /// A dedicated fleet has one owner, so that one replica builds it. A shared fleet's Envoys spread.
    pub fn owner(&self, node: &NodeId) -> Option<&Arc<str>> {
        let key = match &node.fleet {
            FleetId::Dedicated(gateway) => gateway.to_string(),
            FleetId::Shared { .. } | FleetId::Edge(_) => node.to_string(),
        };
        let name = &self.0.calc_candidates(&Text(key.into())).next()?.key;
        self.0.nodes().iter().map(|node| &node.key.0).find(|pod| **pod == name.0)
    }
}

/// Hashes as its bytes and nothing else, which `str` does not promise.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Text(Arc<str>);

impl Hash for Text {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self.0.as_bytes());
    }
}

/// The library hands over only a `T: Hash`, so this collects the bytes that it writes.
#[derive(Default)]
struct Written(Vec<u8>);

impl Written {
    fn by(item: &impl Hash) -> Self {
        let mut written = Self::default();
        item.hash(&mut written);
        written
    }
}

impl Hasher for Written {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
    }

    fn finish(&self) -> u64 {
        digest([&self.0])
    }
}

struct Digest;

impl RingHash for Digest {
    fn hash_item<T: Hash>(&self, item: &T) -> u64 {
        Written::by(item).finish()
    }

    fn hash_vnode<K: Hash>(&self, pod: &K, point: usize) -> u64 {
        digest([&Written::by(pod).0[..], &(point as u64).to_be_bytes()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ring(replicas: usize) -> Ring {
        Ring::new((0..replicas).map(|index| format!("berth-{index}").into()))
    }

    fn owners(ring: &Ring, count: usize, node: impl Fn(usize) -> String) -> Vec<u8> {
        let owner = |index| *ring.owner(&node(index).parse().unwrap()).unwrap().as_bytes().last().unwrap();
        (0..count).map(owner).collect()
    }

    fn shared(index: usize) -> String {
        format!("berth:0/envoy-{index}")
    }

    #[test]
    fn owners_are_the_same_in_every_release() {
        assert_eq!(owners(&ring(5), 32, shared), b"10240310302013031133034341211101");
        assert_eq!(
            owners(&ring(5), 32, |index| format!("team-{index}/web/envoy")),
            b"20342122443212233023232031423110"
        );
    }

    #[test]
    fn a_dedicated_fleet_has_one_owner() {
        let owners = owners(&ring(5), 50, |index| format!("team-a/web/envoy-{index}"));
        assert!(owners.iter().all(|owner| *owner == owners[0]));
    }

    #[test]
    fn a_fourth_replica_takes_a_quarter_and_nothing_else_moves() {
        let (before, after) = (owners(&ring(3), 2000, shared), owners(&ring(4), 2000, shared));
        assert!(before.iter().zip(&after).all(|(before, after)| before == after || *after == b'3'));
        for replica in *b"0123" {
            let share = after.iter().filter(|owner| **owner == replica).count();
            assert!((425..=575).contains(&share), "{share}");
        }
    }

    #[test]
    fn an_empty_ring_has_no_owner() {
        assert_eq!(ring(0).owner(&shared(0).parse().unwrap()), None);
    }
}
