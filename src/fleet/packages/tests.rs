//! The index against plain lists.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    index::PackageIndex,
    matches::{Holder, Matches, PackageFilter},
};
use crate::salt::packages::Order;

const MINIONS: usize = 30;

type Packages = BTreeMap<String, String>;

/// One of a few usual lists, with anything from no change to many.
fn random_list(rng: &mut fastrand::Rng) -> Packages {
    let usual = rng.usize(..3);
    let mut list =
        Packages::from_iter((usual * 10..60).map(|number| (format!("p{number}"), (1 + usual % 2).to_string())));
    for _ in 0..[0, 2, 5, 40][rng.usize(..4)] {
        list.insert(format!("p{}", rng.usize(..70)), ["", "1", "2", "3", "1,3", "2,2"][rng.usize(..6)].into());
    }
    list
}

fn set(index: &mut PackageIndex, minions: &[usize], list: &Packages) {
    index.set(minions, list.iter().map(|(name, versions)| (name.as_str(), versions.as_str())));
}

#[test]
fn it_answers_as_the_plain_lists_do_and_frees_all_that_they_drop() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut index = PackageIndex::default();
    let mut lists = vec![Packages::new(); MINIONS];
    let holders = Vec::from_iter((0..MINIONS).map(|number| Holder { number, order: Order::ALL[number % 2] }));
    for _ in 0..200 {
        let minions = Vec::from_iter(BTreeSet::from_iter((0..3).map(|_| rng.usize(..MINIONS))));
        let list = random_list(&mut rng);
        set(&mut index, &minions, &list);
        minions.iter().for_each(|minion| lists[*minion] = list.clone());
        let gone = rng.usize(..MINIONS);
        index.remove(gone);
        lists[gone].clear();

        let (start, below) = (["p", "p1", "p69"][rng.usize(..3)], ["2", "3", "4"][rng.usize(..3)]);
        let matches = Matches::new(&index, &PackageFilter::new(&format!("{start}*"), Some(below.into())).unwrap());
        let mut expected = BTreeMap::<_, Vec<_>>::new();
        for (holder, list) in holders.iter().zip(&lists) {
            let all = list.iter().flat_map(|(name, versions)| versions.split(',').map(|own| (name.as_str(), own)));
            let own =
                BTreeSet::from_iter(all.filter(|(name, own)| name.starts_with(start) && ("1"..below).contains(own)));
            assert_eq!(BTreeSet::from_iter(matches.of(*holder).map(|own| (&*own.name, &*own.version))), own);
            own.into_iter().for_each(|release| expected.entry(release).or_default().push(holder.number));
        }
        let (ids, counts): (Vec<_>, Vec<_>) = matches.counts(&holders).into_iter().unzip();
        assert_eq!(ids.len(), expected.len());
        for ((id, count), first) in ids.iter().zip(counts).zip(matches.first_holders(&ids, &holders, 4)) {
            let all = &expected[&(&*index.release(*id).name, &*index.release(*id).version)];
            assert_eq!((count, &first[..]), (all.len() as u64, &all[..all.len().min(4)]));
        }
    }
    (0..MINIONS).for_each(|minion| index.remove(minion));
    assert!(index.releases.is_empty() && index.baselines.is_empty() && index.named("*").is_empty());
}

#[test]
fn lists_that_differ_a_little_share_a_baseline() {
    let mut index = PackageIndex::default();
    for minion in 0..200 {
        let mut list = Packages::from_iter((0..500).map(|number| (format!("p{number}"), (minion % 4).to_string())));
        list.insert(format!("p{minion}"), "own".into());
        set(&mut index, &[minion], &list);
    }
    assert_eq!(index.baselines.len(), 4);
}
