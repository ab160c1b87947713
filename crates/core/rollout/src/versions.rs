//! Chooses a model's stable version and its candidate, from its record and the versions on disk.
//!
//! The stable version is the highest proved one whose files are here, so deleting it rolls back. The
//! candidate is the highest that the version policy picks, unless that has a verdict. Nothing here does I/O.

use infermux_engine::{ModelView, VersionView};

use crate::record::{Identity, Record};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Choice {
    pub load: Vec<i64>,
    pub keep: Vec<i64>,
    /// Answers the requests that name no version.
    pub stable: Option<i64>,
    /// There is no record, and this version begins one once it has loaded.
    pub seed: Option<i64>,
    pub candidate: Option<Identity>,
    pub is_candidate_loaded: bool,
    pub problem: Option<Problem>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Problem {
    Unreadable,
    NeedsSeed,
    SeedAbsent(i64),
    StableAbsent,
    /// Other files have been put in the place of the version that serves.
    StableChanged(i64),
}

#[derive(Clone, Copy)]
pub(crate) enum Known<'a> {
    Record(&'a Record),
    /// With `rollout.stable`.
    Absent(Option<i64>),
    Unreadable,
}

pub(crate) fn choose(known: Known<'_>, model: &ModelView<'_>) -> Choice {
    let on_disk: Vec<&VersionView<'_>> = model.versions.iter().filter(|version| version.on_disk).collect();
    // One that served before `rollout` was set goes on until there is a proved one.
    let earlier = model.versions.iter().find(|it| Some(it.number) == model.default && it.is_loaded);
    let earlier = earlier.filter(|it| it.loaded_content.is_none()).map(|it| it.number);
    let unproved = |seed: Option<i64>, problem| Choice {
        load: seed.into_iter().collect(),
        keep: earlier.into_iter().chain(seed).collect(),
        stable: earlier,
        seed,
        problem,
        ..Choice::default()
    };
    match (known, &on_disk[..]) {
        (_, []) => Choice::default(),
        (Known::Record(record), _) => with_record(record, model, &on_disk, earlier),
        (Known::Unreadable, _) => unproved(None, Some(Problem::Unreadable)),
        (Known::Absent(Some(seed)), _) if on_disk.iter().any(|it| it.number == seed) => {
            unproved(Some(seed), None)
        }
        (Known::Absent(Some(seed)), _) => unproved(None, Some(Problem::SeedAbsent(seed))),
        (Known::Absent(None), [lone]) => unproved(Some(lone.number), None),
        (Known::Absent(None), _) => unproved(None, Some(Problem::NeedsSeed)),
    }
}

fn with_record(
    record: &Record,
    model: &ModelView<'_>,
    on_disk: &[&VersionView<'_>],
    earlier: Option<i64>,
) -> Choice {
    let is_proved = |number, content: Option<&str>| content.is_some_and(|it| record.is_proved(number, it));
    let serves = |it: &VersionView<'_>| is_proved(it.number, it.loaded_content);
    let may_be_proved = |it: &VersionView<'_>| match it.content {
        Some(content) => record.is_proved(it.number, content),
        None => record.proved.iter().any(|proved| proved.version == it.number),
    };
    let previous = model.versions.iter().find(|it| Some(it.number) == model.default && serves(it));
    let previous = previous.map(|it| it.number);

    let mut proved: Vec<_> =
        on_disk.iter().filter(|it| may_be_proved(it) || Some(it.number) == previous).collect();
    if model.is_pinned && proved.iter().any(|it| it.is_picked) {
        proved.retain(|it| it.is_picked);
    }
    // Those that failed stay wanted, or the engine would forget that and try them again.
    let best = proved.iter().position(|it| serves(it) || !it.failed);
    let tried = &proved[..best.map_or(proved.len(), |best| best + 1)];
    let mut load: Vec<i64> = tried.iter().filter(|it| may_be_proved(it)).map(|it| it.number).collect();
    let best = best.map(|best| proved[best]);
    let proved_stable = best.filter(|it| serves(it)).map(|it| it.number).or(previous);
    let stable = proved_stable.or(earlier);
    let mut keep: Vec<i64> = stable.into_iter().chain(best.map(|it| it.number)).collect();

    let is_changed = |it: &VersionView<'_>| it.content.is_some() && !may_be_proved(it);
    let problem = match on_disk.iter().find(|it| Some(it.number) == stable && is_changed(it)) {
        Some(changed) => Some(Problem::StableChanged(changed.number)),
        None => proved.is_empty().then_some(Problem::StableAbsent),
    };

    let (mut candidate, mut is_candidate_loaded) = (None, false);
    let highest = on_disk.iter().find(|it| it.is_picked).map(|it| it.number);
    for version in on_disk.iter().filter(|it| proved_stable.is_some() && (it.is_picked || it.is_labelled)) {
        let number = version.number;
        let is_rejected = |content: Option<&str>| {
            !is_proved(number, content) && content.is_some_and(|it| record.rejected_as(number, it).is_some())
        };
        if keep.contains(&number) || (is_rejected(version.content) && !version.is_labelled) {
            continue;
        }
        load.push(number);
        if version.is_labelled || !is_rejected(version.loaded_content) {
            keep.push(number);
        }
        let content = version.content.or(version.loaded_content);
        if Some(number) == highest && !is_rejected(content) && !is_proved(number, content) {
            candidate = content.map(|content| Identity { version: number, content: content.into() });
            is_candidate_loaded = content.is_some() && content == version.loaded_content;
        }
    }
    Choice { load, keep, stable, seed: None, candidate, is_candidate_loaded, problem }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The engine's part, for one model.
    #[derive(Default)]
    struct Replica {
        /// The number and the content of each folder, lowest first. The content `broken` does not load.
        files: Vec<(i64, &'static str)>,
        model: ModelView<'static>,
        pinned: Option<i64>,
    }

    impl Replica {
        fn put(&mut self, number: i64, content: Option<&'static str>) {
            self.files.retain(|(known, _)| *known != number);
            self.files.extend(content.map(|content| (number, content)));
            self.files.sort_unstable();
            if self.model.versions.iter().all(|it| it.number != number) {
                self.model.versions.push(VersionView { number, ..VersionView::default() });
                self.model.versions.sort_by_key(|it| -it.number);
            }
            for version in self.model.versions.iter_mut().filter(|it| it.number == number) {
                (version.on_disk, version.content, version.failed) = (content.is_some(), None, false);
            }
        }

        /// Follows choices until nothing is left to do, and shows each to `check`.
        fn settle(&mut self, record: &Record, check: impl Fn(&Self, &Choice)) -> Choice {
            let picked = self.pinned.or(self.files.last().map(|(number, _)| *number));
            self.model
                .versions
                .iter_mut()
                .for_each(|it| it.is_picked = it.on_disk && Some(it.number) == picked);
            self.model.is_pinned = self.pinned.is_some();
            for _ in 0..20 {
                let (choice, mut is_settled) = (choose(Known::Record(record), &self.model), true);
                check(self, &choice);
                self.model.default = choice.stable;
                for version in &mut self.model.versions {
                    if version.is_loaded && !choice.keep.contains(&version.number) {
                        (version.is_loaded, version.loaded_content, is_settled) = (false, None, false);
                    }
                    let files =
                        self.files.iter().find(|(number, _)| *number == version.number).map(|it| it.1);
                    let is_current = version.content.is_some() && version.content == version.loaded_content;
                    if choice.load.contains(&version.number) && !is_current && !version.failed {
                        is_settled = false;
                        match version.content {
                            None => version.content = files,
                            Some("broken") => version.failed = true,
                            content => (version.is_loaded, version.loaded_content) = (true, content),
                        }
                    }
                }
                if is_settled {
                    return choice;
                }
            }
            panic!("it does not settle: {:?}", self.model);
        }

        fn after(
            &mut self,
            record: &Record,
            number: i64,
            content: Option<&'static str>,
        ) -> (Option<i64>, Option<i64>) {
            self.put(number, content);
            let choice = self.settle(record, |_, _| {});
            (choice.stable, choice.candidate.map(|it| it.version))
        }
    }

    fn record() -> Record {
        let identity = |version, content: &str| Identity { version, content: content.into() };
        let mut record = Record::seeded(identity(1, "a"));
        record.proved.push(identity(2, "b"));
        record.rejected.push(identity(3, "bad"));
        record
    }

    #[test]
    fn a_new_version_is_a_candidate_unless_its_files_were_rejected() {
        let (record, mut replica) = (record(), Replica::default());
        assert_eq!(replica.after(&record, 2, Some("b")), (Some(2), None));
        assert_eq!(replica.after(&record, 3, Some("bad")), (Some(2), None));
        assert!(!replica.model.versions[0].is_loaded);
        assert_eq!(replica.after(&record, 3, Some("mended")), (Some(2), Some(3)));
        assert_eq!(replica.after(&record, 4, Some("bad")), (Some(2), None));
    }

    #[test]
    fn deleting_or_pinning_rolls_back_to_a_proved_version() {
        let (record, mut replica) = (record(), Replica::default());
        replica.put(1, Some("a"));
        assert_eq!(replica.after(&record, 2, Some("b")), (Some(2), None));
        assert_eq!(replica.after(&record, 2, None), (Some(1), None));
        assert_eq!(replica.after(&record, 2, Some("b")), (Some(2), None));
        replica.pinned = Some(1);
        assert_eq!(replica.settle(&record, |_, _| {}).stable, Some(1));
    }

    #[test]
    fn files_written_over_the_stable_version_never_serve() {
        let (record, mut replica) = (record(), Replica::default());
        replica.after(&record, 2, Some("b"));
        replica.put(2, Some("other"));
        let choice = replica.settle(&record, |_, _| {});
        assert_eq!((choice.stable, choice.problem), (Some(2), Some(Problem::StableChanged(2))));
        assert_eq!(replica.model.versions[0].loaded_content, Some("b"));

        let mut restarted = Replica::default();
        restarted.put(2, Some("other"));
        let choice = restarted.settle(&record, |_, _| {});
        assert_eq!((choice.stable, choice.problem), (None, Some(Problem::StableAbsent)));
    }

    #[test]
    fn with_no_record_only_a_lone_or_named_version_loads() {
        let chosen = |known, numbers: &[i64]| {
            let found = |&number: &i64| VersionView { number, on_disk: true, ..VersionView::default() };
            let choice = choose(
                known,
                &ModelView { versions: numbers.iter().map(found).collect(), ..Default::default() },
            );
            (choice.load, choice.problem)
        };
        assert_eq!(chosen(Known::Absent(None), &[7]), (vec![7], None));
        assert_eq!(chosen(Known::Absent(None), &[8, 7]), (vec![], Some(Problem::NeedsSeed)));
        assert_eq!(chosen(Known::Absent(Some(7)), &[8, 7]), (vec![7], None));
        assert_eq!(chosen(Known::Absent(Some(6)), &[7]), (vec![], Some(Problem::SeedAbsent(6))));
        assert_eq!(chosen(Known::Unreadable, &[7]), (vec![], Some(Problem::Unreadable)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn only_proved_files_serve_and_no_change_leaves_a_gap(
            changes in prop::collection::vec(
                (1..5i64, prop::option::weighted(0.8, prop::sample::select(vec!["a", "b", "c", "bad", "broken"])), 0..8u8),
                0..25,
            ),
        ) {
            let (mut record, mut replica) = (record(), Replica::default());
            for (number, content, event) in changes {
                replica.put(number, content);
                let choice = replica.settle(&record, |replica, choice| {
                    let stable = replica.model.versions.iter().find(|it| Some(it.number) == choice.stable);
                    assert!(stable.is_none_or(|it| record.is_proved(it.number, it.loaded_content.unwrap())));
                    assert!(stable.is_none_or(|it| choice.keep.contains(&it.number)));
                    assert!(stable.is_some() || replica.model.default.is_none() || replica.files.is_empty());
                    assert!(choice.candidate.as_ref().is_none_or(|it| record.outcome(it).is_none()));
                });
                let has_proved = replica.files.iter().any(|(number, it)| record.is_proved(*number, it));
                prop_assert!(choice.stable.is_some() || !has_proved);
                let (candidate, is_loaded) = (choice.candidate, choice.is_candidate_loaded);
                match (event, candidate.filter(|_| is_loaded)) {
                    (0, Some(candidate)) => record.proved.push(candidate),
                    (1, Some(candidate)) => record.rejected.push(candidate),
                    (2, _) => replica.pinned = Some(number),
                    (3, _) => replica.pinned = None,
                    _ => {}
                }
            }
        }
    }
}
