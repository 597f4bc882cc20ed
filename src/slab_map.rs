//! An ordered map whose values lie beside its tree.
//!
//! Each kind of `BTreeMap` that removes entries adds 6 KB to the module. All of these maps that
//! have one kind of key share one copy of that code.

use std::collections::BTreeMap;

/// An empty map keeps the memory of this many values.
const KEPT: usize = 64;

pub(crate) struct SlabMap<K, V> {
    places: BTreeMap<K, usize>,
    values: Vec<Option<V>>,
    vacant: Vec<usize>,
}

impl<K, V> Default for SlabMap<K, V> {
    fn default() -> Self {
        Self { places: BTreeMap::new(), values: Vec::new(), vacant: Vec::new() }
    }
}

impl<K: Ord, V> SlabMap<K, V> {
    pub(crate) fn len(&self) -> usize {
        self.places.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.values.get(*self.places.get(key)?)?.as_ref()
    }

    pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.values.get_mut(*self.places.get(key)?)?.as_mut()
    }

    /// In the order of the keys.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.places
            .iter()
            .filter_map(|(key, place)| Some((key, self.values.get(*place)?.as_ref()?)))
    }

    pub(crate) fn insert(&mut self, key: K, value: V) {
        let place = self.vacant.pop().unwrap_or(self.values.len());
        match self.values.get_mut(place) {
            Some(vacancy) => *vacancy = Some(value),
            None => self.values.push(Some(value)),
        }
        if let Some(replaced) = self.places.insert(key, place) {
            self.vacate(replaced);
        }
    }

    pub(crate) fn remove(&mut self, key: &K) -> Option<V> {
        let place = self.places.remove(key)?;
        self.vacate(place)
    }

    /// In the order of the keys.
    pub(crate) fn for_each_mut(&mut self, mut visit: impl FnMut(&K, &mut V)) {
        for (key, place) in &self.places {
            if let Some(Some(value)) = self.values.get_mut(*place) {
                visit(key, value);
            }
        }
    }

    /// Visits the entries in the order of their keys.
    pub(crate) fn retain(&mut self, mut stays: impl FnMut(&K, &mut V) -> bool) {
        let mut gone = Vec::new();
        retain_places(&mut self.places, &mut |key, place| {
            let value = self.values.get_mut(*place).and_then(Option::as_mut);
            let is_kept = value.is_some_and(|value| stays(key, value));
            if !is_kept {
                gone.push(*place);
            }
            is_kept
        });
        for place in gone {
            self.vacate(place);
        }
    }

    fn vacate(&mut self, place: usize) -> Option<V> {
        let value = self.values.get_mut(place)?.take();
        self.vacant.push(place);
        if self.vacant.len() == self.values.len() && self.values.len() > KEPT {
            (self.values, self.vacant) = (Vec::new(), Vec::new());
        }
        value
    }
}

/// One copy for every closure.
#[inline(never)]
fn retain_places<K: Ord>(
    places: &mut BTreeMap<K, usize>,
    stays: &mut dyn FnMut(&K, &mut usize) -> bool,
) {
    places.retain(stays);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_acts_as_a_btree_map_and_reuses_its_memory() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut map, mut model) = (SlabMap::default(), BTreeMap::new());
        for step in 0..10_000_u32 {
            let key = rng.u8(..200);
            match rng.u16(..500) {
                0 => {
                    let divisor = rng.u8(1..4);
                    let stays = |key: &u8, value: &mut u32| {
                        *value += 1;
                        !key.is_multiple_of(divisor)
                    };
                    map.retain(stays);
                    model.retain(stays);
                }
                1..200 => assert_eq!(map.remove(&key), model.remove(&key)),
                _ => {
                    map.insert(key, step);
                    model.insert(key, step);
                }
            }
            assert!(map.iter().eq(&model) && map.get(&key) == model.get(&key), "step {step}");
            assert!(map.values.len() <= if map.is_empty() { KEPT } else { 201 }, "step {step}");
        }
    }
}
