//! Chooses which versions of a model to load and which to retire.
//!
//! A serving version leaves only once its successor is ready, so a broken upload costs a log line
//! and no requests. The price is memory for both during the swap.
//!
//! Nothing here touches a disk or a runtime.

use infermux_model::VersionPolicy;

pub(super) fn pick<'a>(
    policy: &VersionPolicy,
    available: impl Iterator<Item = &'a VersionFacts>,
) -> Vec<i64> {
    let chosen = available.enumerate().filter(|(rank, version)| {
        version.pinned
            || match policy {
                VersionPolicy::Latest(count) => *rank < (*count).max(1),
                VersionPolicy::All => true,
                VersionPolicy::Specific(numbers) => numbers.contains(&version.number),
            }
    });
    chosen.map(|(_, version)| version.number).collect()
}

/// What the policy needs to know of one version.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct VersionFacts {
    pub number: i64,
    pub on_disk: bool,
    pub serving: bool,
    /// It serves, from files that have since changed.
    pub stale: bool,
    pub loading: bool,
    /// Its files, as they are now, failed to load.
    pub failed: bool,
    /// Wanted whatever the policy.
    pub pinned: bool,
    /// A label sends requests to it.
    pub labelled: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Plan {
    pub load: Vec<i64>,
    pub retire: Vec<i64>,
    /// Failed versions that would not be loaded even if their files were fixed.
    pub superseded: Vec<i64>,
}

/// `versions` is sorted, highest first. With `fall_back`, older versions replace broken ones.
pub(super) fn plan(policy: &VersionPolicy, fall_back: bool, versions: &[VersionFacts]) -> Plan {
    let on_disk = || versions.iter().filter(|version| version.on_disk);
    let first_choice = pick(policy, on_disk());
    let is_usable = |version: &VersionFacts| version.serving || !(fall_back && version.failed);
    let usable = pick(policy, on_disk().filter(|version| is_usable(version)));
    let is_superseded = |number: &i64| {
        !pick(policy, on_disk().filter(|v| is_usable(v) || v.number == *number)).contains(number)
    };
    let (wanted, unwanted): (Vec<&VersionFacts>, Vec<_>) =
        versions.iter().partition(|version| usable.contains(&version.number));

    let load = wanted.iter().filter(|v| (!v.serving || v.stale) && !v.loading && !v.failed);
    let ready = wanted.iter().filter(|version| version.serving).count();

    // One outgoing version keeps serving for each wanted version that is not ready. A deleted version keeps
    // serving only while no other can answer.
    let mut outgoing: Vec<_> = unwanted.into_iter().filter(|version| version.serving).collect();
    outgoing.sort_by_key(|version| !version.labelled);
    let mut missing = first_choice.len().max(1).saturating_sub(ready);
    outgoing.retain(|version| {
        let keeps_serving = missing > 0 && (version.on_disk || (ready == 0 && !first_choice.is_empty()));
        missing -= usize::from(keeps_serving);
        !keeps_serving
    });

    Plan {
        load: load.map(|version| version.number).collect(),
        retire: outgoing.iter().map(|version| version.number).collect(),
        superseded: versions
            .iter()
            .filter(|v| v.failed)
            .map(|version| version.number)
            .filter(is_superseded)
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const LATEST: VersionPolicy = VersionPolicy::Latest(1);

    fn found(number: i64) -> VersionFacts {
        VersionFacts { number, on_disk: true, ..VersionFacts::default() }
    }

    fn serving(number: i64) -> VersionFacts {
        VersionFacts { serving: true, ..found(number) }
    }

    fn broken(number: i64) -> VersionFacts {
        VersionFacts { failed: true, ..found(number) }
    }

    fn deleted(number: i64) -> VersionFacts {
        VersionFacts { on_disk: false, ..serving(number) }
    }

    fn steps(policy: &VersionPolicy, fall_back: bool, versions: &[VersionFacts]) -> (Vec<i64>, Vec<i64>) {
        let plan = plan(policy, fall_back, versions);
        (plan.load, plan.retire)
    }

    #[test]
    fn a_version_leaves_only_after_its_successor_is_ready() {
        assert_eq!(steps(&LATEST, false, &[found(2), serving(1)]), (vec![2], vec![]));
        assert_eq!(steps(&LATEST, false, &[broken(2), serving(1)]), (vec![], vec![]));
        assert_eq!(steps(&LATEST, false, &[serving(2), serving(1)]), (vec![], vec![1]));
    }

    #[test]
    fn deleting_the_newest_rolls_back_and_deleting_all_unloads() {
        assert_eq!(steps(&LATEST, true, &[deleted(2), found(1)]), (vec![1], vec![]));
        assert_eq!(steps(&LATEST, true, &[deleted(2), broken(1)]), (vec![], vec![]));
        assert_eq!(steps(&LATEST, true, &[deleted(2), serving(1)]), (vec![], vec![2]));
        assert_eq!(steps(&LATEST, true, &[deleted(2)]), (vec![], vec![2]));
    }

    #[test]
    fn an_older_version_replaces_a_broken_one_only_if_asked() {
        assert_eq!(steps(&LATEST, true, &[broken(2), found(1)]), (vec![1], vec![]));
        assert_eq!(steps(&LATEST, false, &[broken(2), found(1)]), (vec![], vec![]));
    }

    #[test]
    fn the_version_that_a_label_still_uses_is_the_last_to_leave() {
        let versions = [serving(4), found(3), serving(2), VersionFacts { labelled: true, ..serving(1) }];
        assert_eq!(steps(&VersionPolicy::Specific(vec![3, 4]), false, &versions), (vec![3], vec![2]));
    }

    fn policies() -> impl Strategy<Value = VersionPolicy> {
        prop_oneof![
            (0..4usize).prop_map(VersionPolicy::Latest),
            Just(VersionPolicy::All),
            prop::collection::vec(0..6i64, 0..4).prop_map(VersionPolicy::Specific),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn following_plans_settles_and_never_leaves_a_gap(
            policy in policies(),
            fall_back: bool,
            traits in prop::collection::vec(any::<[bool; 4]>(), 6),
        ) {
            let mut versions: Vec<_> = (traits.iter().enumerate().rev())
                .map(|(number, &[on_disk, serving, stale, _])| VersionFacts {
                    number: number as i64, on_disk, serving, stale: stale && serving, ..VersionFacts::default()
                })
                .collect();
            let is_good = |number: i64| traits[number as usize][3];
            let first_choice = pick(&policy, versions.iter().filter(|version| version.on_disk));
            let must_answer = !first_choice.is_empty() && versions.iter().any(|version| version.serving);

            for round in 0.. {
                let Plan { load, retire, superseded } = plan(&policy, fall_back, &versions);
                versions.iter_mut().for_each(|version| version.failed &= !superseded.contains(&version.number));
                if load.is_empty() && retire.is_empty() {
                    break;
                }
                prop_assert!(round < 8);
                versions.iter_mut().for_each(|version| version.serving &= !retire.contains(&version.number));
                prop_assert!(!must_answer || versions.iter().any(|version| version.serving));
                for version in versions.iter_mut().filter(|version| load.contains(&version.number)) {
                    prop_assert!(version.on_disk);
                    version.failed = !is_good(version.number);
                    version.serving |= !version.failed;
                    version.stale &= version.failed;
                }
            }
            for version in versions.iter().filter(|v| first_choice.contains(&v.number) && is_good(v.number)) {
                prop_assert!(version.serving && !version.stale);
            }
            let serving = versions.iter().filter(|version| version.serving).count();
            prop_assert!(serving <= first_choice.len().max(1));
        }
    }
}
