//! Chooses the next move that evens out the shared fleets of a class.
//!
//! A move only ever goes to a fleet that stays within its limits, and one that gathers Gateways only to a lower index.
//! So the moves come to an end.

use std::collections::BTreeMap;

use crate::base::key::ObjectKey;

/// A fleet is nearly empty with one Gateway in this many, or fewer.
const NEARLY_EMPTY: usize = 4;

#[derive(Debug, Default)]
pub(crate) struct FleetLoad {
    /// All the Gateways that count as members, with those that are leaving.
    pub members: usize,
    /// Those that are not leaving.
    pub staying: usize,
    /// Those that may be moved now, each with the bytes that it takes in an Envoy.
    pub movable: Vec<(ObjectKey, u64)>,
    /// `None` if it has no limit.
    pub memory_left: Option<u64>,
    /// An operator is emptying it.
    pub is_emptying: bool,
}

/// Takes the fleets by index, and returns a Gateway with the index of the fleet that it should go to.
pub(crate) fn next_move(fleets: &BTreeMap<u32, FleetLoad>, max_gateways: usize) -> Option<(ObjectKey, u32)> {
    let open = || fleets.iter().filter(|(_, fleet)| !fleet.is_emptying);
    let places = |fleet: &FleetLoad| max_gateways.saturating_sub(fleet.members);
    let with_room = |memory: u64| {
        let fits =
            |fleet: &FleetLoad| places(fleet) > 0 && fleet.memory_left.is_none_or(|left| left > memory);
        open().find(|(_, fleet)| fits(fleet)).map(|(index, _)| *index)
    };
    let relief = open().find_map(|(_, fleet)| {
        // Those that are leaving still take memory, so it is judged once they have gone.
        let lacks_memory =
            fleet.memory_left == Some(0) && fleet.staying == fleet.members && fleet.staying > 1;
        let by_size = fleet.movable.iter().map(|(gateway, memory)| (*memory, gateway));
        let (memory, gateway) = if lacks_memory {
            by_size.max()
        } else {
            by_size.min().filter(|_| fleet.staying > max_gateways)
        }?;
        let index = with_room(memory).or_else(|| (0..).find(|index| !fleets.contains_key(index)))?;
        Some((gateway.clone(), index))
    });
    relief.or_else(|| {
        open().rev().find_map(|(index, fleet)| {
            let lower: usize = open().take_while(|(lower, _)| *lower < index).map(|(_, it)| places(it)).sum();
            let is_spare = fleet.staying * NEARLY_EMPTY <= max_gateways && fleet.staying <= lower;
            let (gateway, memory) =
                fleet.movable.first().filter(|_| is_spare && fleet.movable.len() == fleet.staying)?;
            Some((gateway.clone(), with_room(*memory).filter(|lower| lower < index)?))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes the sizes of each fleet's Gateways, and gives them once no move is left.
    fn at_rest(fleets: &[&[u64]], max_gateways: usize, memory: u64) -> Vec<Vec<u64>> {
        let mut placed: BTreeMap<ObjectKey, (u32, u64)> = BTreeMap::new();
        for (index, sizes) in (0..).zip(fleets) {
            for size in *sizes {
                placed.insert(ObjectKey::new("a", placed.len().to_string()), (index, *size));
            }
        }
        for _ in 0..100 {
            let mut loads = BTreeMap::<u32, FleetLoad>::new();
            for (gateway, (index, size)) in &placed {
                let load = loads.entry(*index).or_default();
                (load.members, load.staying) = (load.members + 1, load.staying + 1);
                load.memory_left = Some(load.memory_left.unwrap_or(memory).saturating_sub(*size));
                load.movable.push((gateway.clone(), *size));
            }
            let Some((gateway, index)) = next_move(&loads, max_gateways) else {
                return loads
                    .values()
                    .map(|load| load.movable.iter().map(|(_, size)| *size).collect())
                    .collect();
            };
            placed.get_mut(&gateway).unwrap().0 = index;
        }
        panic!("the moves never ended");
    }

    #[test]
    fn crowded_fleets_shed_gateways_nearly_empty_ones_merge_and_the_rest_are_left_alone() {
        assert_eq!(at_rest(&[&[1, 2, 3, 4, 5]], 2, 100), [vec![4, 5], vec![1, 2], vec![3]]);
        assert_eq!(at_rest(&[&[10, 70, 30], &[40]], 3, 100), [vec![10, 30], vec![40], vec![70]]);
        assert_eq!(at_rest(&[&[1], &[2], &[3, 4]], 8, 100), [vec![1, 2, 3, 4]]);
        assert_eq!(at_rest(&[&[1], &[2, 3, 4]], 8, 100), [vec![1], vec![2, 3, 4]]);
        assert_eq!(at_rest(&[&[60], &[60], &[200]], 8, 100), [vec![60], vec![60], vec![200]]);
    }
}
