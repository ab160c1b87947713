//! All that is known of every model, and the steps that follow from a change to it.
//!
//! Whoever changes a model does so through [`State::edit`], and [`State::reconcile`] then applies
//! the version policy to it. Nothing here blocks: loads and teardowns are only queued.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use hashlink::LinkedHashMap;
use infermux_model::{Code, Error, MemoryEstimate, VersionPolicy};
use infermux_system::files::Fingerprint;
use infermux_tensor::Name;

use super::assignment::Content;
use super::catalog::Origin;
use super::default_version::{Choice, Rules};
use super::listing::Listing;
use super::loader::Progress;
use super::policy::{Plan, VersionFacts, plan};
use super::table::Entry;
use super::{ServerOptions, VersionStatus, warnings};
use crate::model::Model;
use crate::statistics::{History, Statistics};
use crate::traffic::Assignment;

#[derive(Default)]
pub(crate) struct State {
    pub(super) models: BTreeMap<Name, ModelState>,
    pub(super) ensembles: BTreeSet<Name>,
    /// The last statuses of models that have been forgotten, oldest first.
    pub(super) removed: LinkedHashMap<Name, Vec<VersionStatus>>,
    /// The counts of all forgotten models, so that the server's sum never falls.
    pub(super) forgotten_counts: Statistics,
    pub(super) edited: BTreeSet<Name>,
    /// The warning for each name that has settings and no model.
    pub(super) unmatched_settings: BTreeMap<Name, Vec<Error>>,
    pub(super) queue: VecDeque<(Name, i64)>,
    pub(super) running_loads: usize,
    pub(super) loader_threads: usize,
    /// A loader thread could not be started, and another try is due.
    pub(super) lacks_threads: bool,
    /// Loads have freed memory that the allocators still keep.
    pub(super) needs_trim: bool,
    /// Loader threads that wait for room under the memory budget, and so do not count as busy.
    pub(super) waiting_loads: usize,
    /// Out of the table, and not yet handed to a teardown.
    pub(super) retired: Vec<LiveVersion>,
    pub(super) unloading: usize,
    /// What versions that are loading, live or unloading count against the memory budget.
    pub(super) used_bytes: u64,
    /// What the swaps under way are expected to need.
    pub(super) reserved_bytes: u64,
    pub(super) is_scanned: bool,
    /// The first loads have ended.
    pub(super) has_settled: bool,
    pub(super) is_stopping: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Want {
    #[default]
    No,
    /// Only because an ensemble calls it.
    AsMember,
    Yes,
}

/// Who asked for a load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Requester {
    Client,
    /// `--reload`, for someone who is editing the code.
    CodeReload,
}

#[derive(Default)]
pub(super) struct ModelState {
    /// `None` once it has left its repository or the model list.
    pub origin: Option<Origin>,
    /// The last listing that worked.
    pub listing: Option<Arc<Listing>>,
    /// What is wrong with the model as a whole.
    pub problem: Option<Error>,
    pub want: Want,
    /// Of the last load that was asked for.
    pub requester: Option<Requester>,
    /// Counts the changes that outdate a load already under way.
    pub epoch: u64,
    pub versions: BTreeMap<i64, Version>,
    /// As requests see them. A label moves only when its new version is ready.
    pub labels: Vec<(Name, i64)>,
    /// Answers the requests that name no version.
    pub default_version: Option<i64>,
    /// What the traffic policy last said.
    pub assignment: Assignment,
    /// About its settings that have no effect.
    pub warnings: Vec<Error>,
    /// Requests waiting for its load, which keep it from being evicted or unloaded.
    pub waiters: usize,
    /// A swap has retired its old version, and nothing serves yet.
    pub is_paused: bool,
    /// The counts of every load of every version.
    pub history: History,
}

#[derive(Default)]
pub(super) struct Version {
    pub live: Option<LiveVersion>,
    pub has_served: bool,
    pub loading: bool,
    /// Of the load under way.
    pub progress: Progress,
    /// Of its present files, if the traffic policy has had them identified.
    pub content: Option<Content>,
    /// What the workers of these files held when they last loaded.
    pub measured: Option<(Fingerprint, u64)>,
    pub unloading: usize,
    pub error: Option<Error>,
    /// Set while the last failure stands in the way of another try.
    pub blocked: Option<Blocked>,
    pub failures: u32,
    /// The bytes that it needed, if its last try was refused for lack of memory.
    pub lacked_bytes: Option<u64>,
}

pub(super) struct LiveVersion {
    pub model: Arc<Model>,
    pub listing: Arc<Listing>,
    pub fingerprint: Fingerprint,
    /// The digest of its files, if they were identified.
    pub content: Option<Arc<str>>,
    pub is_stale: bool,
    pub memory: MemoryEstimate,
    pub bytes: u64,
    pub since: Instant,
}

pub(super) struct Blocked {
    pub fingerprint: Fingerprint,
    pub will_retry: bool,
}

impl Version {
    /// Forgets its failures and marks it for reloading, if it is still wanted.
    pub fn outdate(&mut self) {
        (self.blocked, self.failures, self.measured) = (None, 0, None);
        self.content = None;
        if let Some(live) = &mut self.live {
            live.is_stale = true;
        }
    }
}

impl ModelState {
    pub fn live(&self) -> impl DoubleEndedIterator<Item = &LiveVersion> {
        self.versions.values().filter_map(|version| version.live.as_ref())
    }

    pub fn is_serving(&self) -> bool {
        self.live().next().is_some()
    }

    pub fn is_loading(&self) -> bool {
        self.versions.values().any(|version| version.loading)
    }

    pub fn members(&self) -> impl Iterator<Item = &str> {
        self.listing.iter().flat_map(|listing| listing.members())
    }

    pub fn outdate(&mut self) {
        self.epoch += 1;
        self.versions.values_mut().for_each(Version::outdate);
    }

    /// Tries the failed versions again, and leaves alone those that serve.
    pub fn clear_failures(&mut self) {
        self.epoch += 1;
        self.versions.values_mut().for_each(|version| (version.blocked, version.failures) = (None, 0));
    }

    fn move_labels(&mut self) {
        let serves = |number: &i64| self.versions.get(number).is_some_and(|version| version.live.is_some());
        let configured = self.origin.iter().flat_map(|origin| &origin.settings.labels);
        self.labels = configured
            .map(|(label, target)| {
                let current = self.labels.iter().find(|(known, number)| known == label && serves(number));
                current.filter(|_| !serves(target)).cloned().unwrap_or_else(|| (label.clone(), *target))
            })
            .collect();
    }

    pub fn facts(&self, options: &ServerOptions) -> Vec<VersionFacts> {
        let listing = self.listing.as_ref().filter(|_| self.want != Want::No && self.origin.is_some());
        let on_disk = listing.iter().flat_map(|listing| listing.versions.keys());
        let numbers: BTreeSet<i64> = on_disk.chain(self.versions.keys()).copied().collect();
        let configured = self.origin.as_ref().map_or(&[][..], |origin| &origin.settings.labels);
        let facts_of = |number| {
            let version = self.versions.get(&number);
            let live = version.and_then(|version| version.live.as_ref());
            VersionFacts {
                number,
                on_disk: listing.is_some_and(|listing| listing.versions.contains_key(&number)),
                serving: live.is_some(),
                stale: live.is_some_and(|live| live.is_stale),
                loading: version.is_some_and(|version| version.loading),
                failed: version.is_some_and(|version| version.blocked.is_some()),
                pinned: options.load_labelled
                    && configured.iter().chain(&self.labels).any(|(_, target)| *target == number),
                labelled: self.labels.iter().any(|(_, target)| *target == number),
            }
        };
        numbers.into_iter().rev().map(facts_of).collect()
    }

    /// Plans the loads and unloads, and settles which version answers by default once they have begun.
    fn plan(&mut self, options: &ServerOptions) -> Plan {
        let (policy, mut facts) = (self.policy(), self.facts(options));
        let choice = self.origin.as_ref().filter(|_| options.load_labelled).and_then(|origin| {
            let pinned = match &origin.settings.versions {
                Some(VersionPolicy::Specific(numbers)) => &numbers[..],
                _ => &[],
            };
            Rules { pinned, labels: &origin.settings.labels, current_labels: &self.labels, policy: &policy }
                .choose(&facts, self.default_version)
        });
        let wanted = choice.as_ref().map_or(&[][..], |choice| &choice.wanted);
        facts.iter_mut().for_each(|version| version.pinned |= wanted.contains(&version.number));
        let mut plan = plan(&policy, options.fall_back, &facts);
        self.default_version = match choice {
            Some(Choice { serving, .. }) => {
                plan.retire.retain(|number| Some(*number) != serving);
                serving
            }
            None => (facts.iter().filter(|version| version.serving).map(|version| version.number))
                .find(|number| !plan.retire.contains(number)),
        };
        plan
    }

    pub fn policy(&self) -> VersionPolicy {
        let set = self.origin.as_ref().and_then(|origin| origin.settings.versions.clone());
        set.or_else(|| Some(self.listing.as_ref()?.declared.versions())).unwrap_or_default()
    }

    pub fn entry(&self, options: &ServerOptions) -> Option<Entry> {
        let hint = if self.is_loading() {
            Some("it is still loading")
        } else {
            self.failure().map(|_| "it failed to load; its status and the server's log say why")
        };
        let versions: Vec<_> = self.live().rev().map(|live| live.model.clone()).collect();
        let default = versions.iter().find(|model| Some(model.version()) == self.default_version).cloned();
        let (known, is_skipped) = (self.versions.keys().copied().collect(), self.is_skipped(options));
        Some(Entry {
            versions,
            default,
            labels: self.labels.clone(),
            known,
            is_skipped,
            is_paused: self.is_paused,
            tap: self.assignment.tap.clone(),
            hint,
        })
        .filter(|_| self.origin.is_some() || !self.versions.is_empty())
    }
}

impl State {
    pub(super) fn edit(&mut self, name: &Name) -> &mut ModelState {
        self.edited.insert(name.clone());
        self.models.entry(name.clone()).or_default()
    }

    pub(super) fn is_settled(&self) -> bool {
        self.is_scanned && self.queue.is_empty() && self.running_loads == 0
    }

    /// The ensembles that call `member` directly.
    pub(super) fn callers(&self, member: &str) -> impl Iterator<Item = (&Name, &ModelState)> {
        let ensembles = self.ensembles.iter().filter_map(|name| self.models.get_key_value(name));
        ensembles.filter(move |(_, ensemble)| ensemble.members().any(|called| called == member))
    }

    /// Every model that `name` calls, however indirectly.
    pub(super) fn all_members(&self, name: &Name) -> BTreeSet<Name> {
        let (mut found, mut unvisited) = (BTreeSet::new(), vec![name.clone()]);
        while let Some(next) = unvisited.pop() {
            let members = self.models.get(&next).into_iter().flat_map(ModelState::members);
            let known = members.filter(|member| self.models.contains_key(*member)).map(Name::from);
            unvisited.extend(known.filter(|member| member != name && found.insert(member.clone())));
        }
        found
    }

    /// Wants `name`, and the members that it needs.
    pub(super) fn want(&mut self, name: &Name) {
        self.edit(name).want = Want::Yes;
        for member in self.all_members(name) {
            let member = self.edit(&member);
            member.want = member.want.max(Want::AsMember);
        }
    }

    /// An ensemble was checked against the members that it found, so it loads again when they change.
    pub(super) fn outdate_callers(&mut self, member: &Name) {
        let callers: Vec<_> = self.callers(member).map(|(name, _)| name.clone()).collect();
        callers.iter().filter(|caller| *caller != member).for_each(|caller| self.edit(caller).outdate());
    }

    pub(super) fn retire(&mut self, name: &Name, number: i64) {
        let Some(version) = self.models.get_mut(name).and_then(|model| model.versions.get_mut(&number))
        else {
            return;
        };
        if let Some(live) = version.live.take() {
            version.unloading += 1;
            self.unloading += 1;
            self.retired.push(live);
        }
    }

    /// Applies the policy to every edited model, and returns their names.
    pub(super) fn reconcile(&mut self, options: &ServerOptions) -> BTreeSet<Name> {
        let mut done = BTreeSet::new();
        while let Some(name) = self.edited.pop_first() {
            self.apply_policy(&name, options);
            done.insert(name);
        }
        done
    }

    fn apply_policy(&mut self, name: &Name, options: &ServerOptions) {
        let Some(model) = self.models.get_mut(name) else { return };
        if self.is_stopping {
            model.want = Want::No;
        }
        if model.members().next().is_some() {
            self.ensembles.insert(name.clone());
        }
        // Uploaded files are deleted once no version made from them is left.
        if model.want == Want::No && model.listing.take_if(|listing| listing.upload.is_some()).is_some() {
            model.origin = None;
        }
        model.move_labels();
        let previous_default = model.default_version;
        let plan = model.assign(name, options).unwrap_or_else(|| model.plan(options));
        let has_moved = previous_default.zip(model.default_version).is_some_and(|(old, new)| old != new);
        let warnings = model.review_settings(name, options);
        warnings::log_new(name, &mut model.warnings, warnings);
        for &number in &plan.load {
            model.versions.entry(number).or_default().loading = true;
            self.queue.push_back((name.clone(), number));
        }
        model.is_paused = model.is_paused && model.is_loading() && !model.is_serving();
        for (_, version) in model.versions.iter_mut().filter(|(number, _)| plan.superseded.contains(number)) {
            (version.blocked, version.failures) = (None, 0);
        }
        // A poll may try to reload a version that is half deleted. That does not count as a failure.
        for (_, version) in model.versions.iter_mut().filter(|(number, _)| plan.retire.contains(number)) {
            version.error.take_if(|_| version.blocked.is_none());
        }
        model.forget_resolved_failures();
        model.forget_oldest_versions();
        self.forget_if_removed(name, options);

        plan.retire.iter().for_each(|&number| self.retire(name, number));
        if has_moved {
            self.outdate_callers(name);
        }
        if !plan.retire.is_empty() && self.models.get(name).is_some_and(|model| !model.is_serving()) {
            self.suspend_callers(name);
        }
    }

    /// Takes out of service the ensembles that need `member`, until it returns.
    fn suspend_callers(&mut self, member: &Name) {
        let serving =
            self.callers(member).filter(|(_, caller)| caller.is_serving() && caller.want != Want::No);
        for caller in serving.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            let message = format!("ensemble '{caller}' depends on '{member}' which has no loaded version");
            let mut numbers = Vec::new();
            for (number, version) in &mut self.edit(&caller).versions {
                let Some(live) = &version.live else { continue };
                version.blocked = Some(Blocked { fingerprint: live.fingerprint, will_retry: false });
                version.error = Some(Error::new(Code::Unavailable, &message));
                numbers.push(*number);
            }
            numbers.into_iter().for_each(|number| self.retire(&caller, number));
            self.suspend_callers(&caller);
        }
    }
}
