//! Chooses the version that answers requests which name none, where the operator has pinned or
//! labelled some.
//!
//! The first of these groups that has a version on disk decides, and within it the highest that loads:
//! the versions that the settings pin; the one labelled `stable`; those with no label; any. So a canary
//! never stands in for a version that is slow to load or broken.
//!
//! Nothing here touches a disk or a runtime.

use infermux_model::VersionPolicy;
use infermux_tensor::Name;

use super::policy::VersionFacts;

pub(super) const STABLE: &str = "stable";

pub(super) struct Rules<'a> {
    /// `versions.specific` of the settings.
    pub pinned: &'a [i64],
    /// As the settings have them.
    pub labels: &'a [(Name, i64)],
    /// As requests see them, which differs while a label waits for its new version.
    pub current_labels: &'a [(Name, i64)],
    pub policy: &'a VersionPolicy,
}

pub(super) struct Choice {
    /// Takes the requests now, if any may.
    pub serving: Option<i64>,
    /// The versions to load whatever the version policy says: the one that should take the requests, after
    /// any better candidates that have not loaded.
    pub wanted: Vec<i64>,
}

impl Rules<'_> {
    /// `versions` is sorted, highest first. `previous` answered until now, and does so until its
    /// successor is ready. `None` means that no rule applies, so the highest ready version answers.
    pub fn choose(&self, versions: &[VersionFacts], previous: Option<i64>) -> Option<Choice> {
        let on_disk = || versions.iter().filter(|version| version.on_disk);
        // A rollback to a version that is not there must not move traffic by the later rules.
        let is_pin_absent = !self.pinned.is_empty() && !on_disk().any(|it| self.pinned.contains(&it.number));
        if let Some(kept) = on_disk().find(|it| is_pin_absent && it.serving && Some(it.number) == previous) {
            return Some(Choice { serving: Some(kept.number), wanted: vec![kept.number] });
        }
        let group = on_disk().filter_map(|version| self.group(version.number)).min()?;
        let mut wanted = Vec::new();
        let successor = on_disk()
            .filter(|version| self.group(version.number) == Some(group))
            .inspect(|version| wanted.push(version.number))
            .find(|version| version.serving || !version.failed);
        let previous = versions.iter().find(|version| Some(version.number) == previous);
        let serving = successor.into_iter().chain(previous).find(|version| version.serving);
        Some(Choice { serving: serving.map(|it| it.number), wanted })
    }

    /// Lower comes first.
    fn group(&self, number: i64) -> Option<u8> {
        if self.pinned.contains(&number) {
            return Some(0);
        }
        if self.labels.is_empty() {
            return None;
        }
        let names_it = |(_, target): &&(Name, i64)| *target == number;
        if self.current_labels.iter().filter(names_it).any(|(label, _)| label.eq_ignore_ascii_case(STABLE)) {
            return Some(1);
        }
        // The model's own configuration may pin versions too, and those come before the ones it leaves out.
        let is_listed = matches!(self.policy, VersionPolicy::Specific(numbers) if numbers.contains(&number));
        let is_labelled = self.labels.iter().chain(self.current_labels).any(|label| names_it(&label));
        Some(match (is_listed, is_labelled) {
            (true, false) => 2,
            (true, true) => 3,
            (false, false) => 4,
            (false, true) => 5,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn found(number: i64) -> VersionFacts {
        VersionFacts { number, on_disk: true, ..VersionFacts::default() }
    }

    fn ready(number: i64) -> VersionFacts {
        VersionFacts { serving: true, ..found(number) }
    }

    fn broken(number: i64) -> VersionFacts {
        VersionFacts { failed: true, ..found(number) }
    }

    fn choose(
        pinned: &[i64],
        labels: &[(&str, i64)],
        versions: &[VersionFacts],
        previous: Option<i64>,
    ) -> Option<(Option<i64>, Vec<i64>)> {
        let labels: Vec<_> = labels.iter().map(|&(label, number)| (label.into(), number)).collect();
        let rules = Rules { pinned, labels: &labels, current_labels: &labels, policy: &Default::default() };
        rules.choose(versions, previous).map(|choice| (choice.serving, choice.wanted))
    }

    #[test]
    fn pinned_comes_before_stable_before_unlabelled_before_the_highest() {
        let all = [ready(9), ready(8), ready(7), ready(6)];
        let answering = |pinned, labels| choose(pinned, labels, &all, None).map(|(serving, _)| serving);
        assert_eq!(answering(&[6, 8], &[("stable", 7), ("canary", 9)]), Some(Some(8)));
        assert_eq!(answering(&[], &[("stable", 7), ("canary", 9)]), Some(Some(7)));
        assert_eq!(answering(&[1], &[("Stable", 7), ("canary", 9)]), Some(Some(7)));
        assert_eq!(answering(&[], &[("canary", 9)]), Some(Some(8)));
        assert_eq!(answering(&[], &[("a", 9), ("b", 8), ("c", 7), ("d", 6)]), Some(Some(9)));
        assert_eq!(answering(&[1], &[]), None);
    }

    #[test]
    fn a_canary_does_not_stand_in_for_a_version_that_is_loading_or_broken() {
        let labels = [("stable", 7), ("canary", 8)];
        assert_eq!(choose(&[], &labels, &[ready(8), found(7)], None), Some((None, vec![7])));
        assert_eq!(choose(&[], &labels, &[ready(8), broken(7)], None), Some((None, vec![7])));
        let versions = [ready(8), broken(7), found(6)];
        assert_eq!(choose(&[], &[("canary", 8)], &versions, None), Some((None, vec![7, 6])));
    }

    #[test]
    fn the_previous_version_answers_until_its_successor_is_ready() {
        let deleted = VersionFacts { on_disk: false, ..ready(7) };
        let chosen = choose(&[], &[("canary", 8)], &[ready(8), deleted, found(6)], Some(7));
        assert_eq!(chosen, Some((Some(7), vec![6])));
        assert_eq!(choose(&[6], &[], &[ready(8), broken(6)], Some(8)), Some((Some(8), vec![6])));
    }

    #[test]
    fn pinning_only_absent_versions_leaves_traffic_where_it_is() {
        assert_eq!(choose(&[5], &[], &[ready(8), ready(7)], Some(7)), Some((Some(7), vec![7])));
        assert_eq!(choose(&[5], &[("stable", 8)], &[ready(8), ready(7)], Some(7)), Some((Some(7), vec![7])));
        assert_eq!(choose(&[], &[], &[ready(8), ready(7)], Some(7)), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_request_is_dropped_and_none_moves_to_a_canary_while_there_is_another_version(
            traits in prop::collection::vec(any::<[bool; 3]>(), 5),
            (stable, canary, previous) in (0..8i64, 0..5i64, 0..8i64),
        ) {
            let versions: Vec<_> = (traits.iter().enumerate().rev())
                .map(|(number, &[on_disk, serving, failed])| {
                    VersionFacts { number: number as i64, on_disk, serving, failed, ..VersionFacts::default() }
                })
                .collect();
            let chosen = choose(&[], &[("stable", stable), ("canary", canary)], &versions, Some(previous));
            prop_assert_eq!(chosen.is_some(), versions.iter().any(|version| version.on_disk));
            let serves = |number| versions.iter().any(|version| version.number == number && version.serving);
            if let Some((serving, _)) = chosen {
                prop_assert!(serving.map_or(!serves(previous), serves));
                let has_other = versions.iter().any(|version| version.on_disk && version.number != canary);
                prop_assert!(serving != Some(canary) || !has_other || [stable, previous].contains(&canary));
            }
        }
    }
}
