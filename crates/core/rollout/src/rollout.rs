//! One model's rollouts on this replica: it answers the engine, and keeps in step with the record.
//!
//! While the record cannot be read or written, another replica's rejection could not be learnt of. So the
//! candidate then gets no traffic, and nothing is promoted.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Weak};
use std::time::Instant;

use infermux_engine::{AssignedVersions, Model, ModelView};
use infermux_model::{Code, Error, Result};
use infermux_tensor::Name;
use parking_lot::Mutex;

use crate::copies::{Copies, Host};
use crate::fitness;
use crate::record::{Identity, Outcome, Record, Verdict};
use crate::records::Records;
use crate::settings::RolloutSettings;
use crate::tap::StageTap;
use crate::trial::{Trial, now};
use crate::versions::{Choice, Known, Problem, choose};

pub(crate) struct Rollout {
    pub name: Name,
    records: Arc<Records>,
    host: Host,
    wake: SyncSender<()>,
    /// Held from a read of the record until its result is in `state`.
    syncing: Mutex<()>,
    /// Held while a new record reaches the engine, so that no status tells of a step before it has effect.
    publishing: Mutex<()>,
    /// The engine's lock may be held when this is taken, so the engine is never called under it.
    state: Mutex<State>,
}

#[derive(Clone)]
pub(crate) struct State {
    pub settings: Arc<RolloutSettings>,
    /// The last that was read.
    pub record: Option<Record>,
    /// Why the record could not be read or written the last time.
    pub fault: Option<Error>,
    pub choice: Choice,
    pub problem: Option<Error>,
    /// The present one, or the last.
    pub trial: Option<(Arc<Trial>, Copies)>,
    /// Whether both versions are loaded, and the settings suit them.
    pub is_on_trial: bool,
}

/// What to write, beyond reading.
#[derive(Clone)]
pub(crate) enum Change {
    Nothing,
    Evidence,
    Seed(Identity),
    Order(Arc<Trial>, Outcome),
}

/// This model's part of an [`infermux_engine::Assignment`].
pub(crate) struct Assigned {
    pub versions: AssignedVersions,
    pub stage: Option<Arc<StageTap>>,
    pub warnings: Vec<Error>,
}

impl Rollout {
    /// Reads the record, and then follows it for as long as the result lives. It blocks.
    pub fn start(
        name: Name,
        settings: Arc<RolloutSettings>,
        records: Arc<Records>,
        host: Host,
    ) -> Result<Arc<Self>> {
        let (record, fault) = match records.update(&name, |record| record) {
            Ok(record) => (record.inspect(|record| records.remember(&name, record)), None),
            Err(error) => {
                tracing::error!(model = %name, %error, "rollout: no candidate is tried until the record can be read");
                (records.last_known(&name), Some(error))
            }
        };
        let choice = Choice::default();
        let state = Mutex::new(State {
            settings,
            record,
            fault,
            choice,
            problem: None,
            trial: None,
            is_on_trial: false,
        });
        let ((wake, wakes), syncing, publishing) = (sync_channel(1), Mutex::default(), Mutex::default());
        let rollout = Arc::new(Self { name, records, host, wake, syncing, publishing, state });
        let followed = Arc::downgrade(&rollout);
        let thread =
            std::thread::Builder::new().name("rollout".into()).spawn(move || follow(&followed, &wakes));
        thread.map(|_| rollout).map_err(|error| Error::internal(format!("cannot start a thread: {error}")))
    }

    pub fn state(&self) -> State {
        let _publishing = self.publishing.lock();
        self.state.lock().clone()
    }

    pub fn set_settings(&self, settings: Arc<RolloutSettings>) {
        let mut state = self.state.lock();
        if let Some((trial, _)) = &state.trial {
            trial.set_settings(settings.clone());
        }
        state.settings = settings;
    }

    pub fn assign(&self, model: &ModelView<'_>, loaded: &[&Arc<Model>], keeps_differences: bool) -> Assigned {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let known = match (&state.record, &state.fault) {
            (Some(record), _) => Known::Record(record),
            (None, Some(_)) => Known::Unreadable,
            (None, None) => Known::Absent(state.settings.stable),
        };
        let choice = choose(known, model);
        let find = |number: i64| loaded.iter().copied().find(|model| model.version() == number);
        let stable = choice.stable.and_then(find);
        let identity = choice.candidate.as_ref().filter(|_| choice.is_candidate_loaded);
        let candidate = identity.and_then(|it| find(it.version));
        let objection =
            stable.and_then(|it| fitness::objection(&state.settings, it, candidate.unwrap_or(it)));

        let (mut stage, was_on_trial) = (None, std::mem::take(&mut state.is_on_trial));
        if let (Some(stable), Some(candidate), Some(identity)) = (stable, candidate, identity) {
            let known = state.trial.take().filter(|(it, _)| it.candidate == *identity && !it.is_over());
            let is_new = known.is_none();
            let (trial, copies) = known.unwrap_or_else(|| self.new_trial(state, identity, stable.version()));
            state.is_on_trial = objection.is_none();
            if is_new || !was_on_trial {
                let _ = self.wake.try_send(());
            }
            let stored = state.record.as_ref().and_then(|record| record.trial(identity));
            stage = stored.filter(|_| state.is_on_trial && state.fault.is_none()).map(|stored| StageTap {
                trial: trial.clone(),
                copies: copies.clone(),
                settings: state.settings.clone(),
                index: stored.index(),
                stable: Arc::downgrade(stable),
                candidate: Arc::downgrade(candidate),
                may_confirm: fitness::takes_copies(stable, &state.settings),
                may_decode_differently: fitness::may_decode_differently(stable, candidate),
                keeps_differences,
            });
            state.trial = Some((trial, copies));
        }

        let mut warnings =
            Vec::from_iter(state.record.as_ref().and_then(|it| self.repeated_rejection(it, model)));
        state.problem = choice.problem.and_then(|problem| self.explain(problem, state));
        match candidate {
            Some(_) => state.problem = state.problem.take().or(objection),
            None => warnings.extend(objection),
        }
        let versions = AssignedVersions {
            load: choice.load.clone(),
            keep: choice.keep.clone(),
            default: choice.stable,
            problem: state.problem.clone(),
            is_waiting: choice.problem == Some(Problem::Unreadable),
        };
        state.choice = choice;
        Assigned { versions, stage: stage.map(Arc::new), warnings }
    }

    /// For a model whose versions the engine chooses itself.
    pub fn stand_aside(&self, default: Option<i64>, why: Error) {
        let mut state = self.state.lock();
        (state.choice, state.problem) = (Choice { stable: default, ..Choice::default() }, Some(why));
        state.is_on_trial = false;
    }

    fn new_trial(&self, state: &State, candidate: &Identity, baseline: i64) -> (Arc<Trial>, Copies) {
        let (settings, wake) = (state.settings.clone(), self.wake.clone());
        let trial = Trial::new(self.name.clone(), candidate.clone(), baseline, settings, wake);
        state.record.iter().for_each(|record| trial.adopt(record));
        (Arc::new(trial), Copies::start(self.host.clone()))
    }

    fn repeated_rejection(&self, record: &Record, model: &ModelView<'_>) -> Option<Error> {
        let highest = model.versions.iter().find(|version| version.is_picked)?;
        let (name, number) = (&self.name, highest.number);
        let first = record.rejected_as(number, highest.content?).filter(|first| *first != number)?;
        let message = format!(
            "version {number} of '{name}' is not tried: it has the files of version {first}, which was rejected"
        );
        Some(Error::invalid(message).with_hint("to have it tried all the same, add any file to its folder"))
    }

    fn explain(&self, problem: Problem, state: &State) -> Option<Error> {
        let name = &self.name;
        let (message, hint) = match problem {
            Problem::Unreadable => return state.fault.clone(),
            Problem::NeedsSeed => (
                format!("model '{name}' has several versions, and no record of which is stable"),
                "name it with `rollout.stable = N` in the settings file",
            ),
            Problem::SeedAbsent(number) => (
                format!("`rollout.stable` is {number}, and model '{name}' has no such version"),
                "name one that it has",
            ),
            Problem::StableAbsent => (
                format!(
                    "model '{name}' has no version whose files were proved; the last stable one was {}",
                    state.record.as_ref()?.proved.last().map_or("none".into(), |it| it.version.to_string())
                ),
                "put that version's files back; or stop every replica, delete the model's record, and set \
                 `rollout.stable = N`",
            ),
            Problem::StableChanged(number) => (
                format!(
                    "the files of version {number} of '{name}' have changed, and it is the stable version"
                ),
                "put them back, since a restart could not serve it, and upload the change as a new version",
            ),
        };
        Some(Error::new(Code::FailedPrecondition, message).with_hint(hint))
    }

    /// Begins the record, if this version is to.
    pub fn seed(&self, version: i64, content: &str) -> Result<()> {
        if self.state.lock().choice.seed != Some(version) {
            return Ok(());
        }
        self.sync(Change::Seed(Identity { version, content: content.into() })).map_err(Error::transient)
    }

    /// An operator's verdict on the candidate, which must have what is given. It blocks.
    pub fn order(&self, outcome: Outcome, version: Option<i64>, content: Option<&str>) -> Result<()> {
        let conflict = |message: String| Err(Error::new(Code::Aborted, message));
        let State { trial, choice, .. } = self.state();
        let name = &self.name;
        let loaded = choice.candidate.filter(|_| choice.is_candidate_loaded);
        let Some((trial, _)) = trial.filter(|(trial, _)| Some(&trial.candidate) == loaded.as_ref()) else {
            return conflict(format!("model '{name}' has no candidate that is loaded"));
        };
        let candidate = trial.candidate.clone();
        if let Some(other) = version.filter(|version| *version != candidate.version) {
            return conflict(format!(
                "the candidate of '{name}' is version {}, not {other}",
                candidate.version
            ));
        }
        if content.is_some_and(|content| content != candidate.content) {
            return conflict(format!("version {} of '{name}' now has other files", candidate.version));
        }
        self.sync(Change::Order(trial, outcome))?;
        match self.state().record.and_then(|record| record.outcome(&candidate)) {
            Some(first) if first != outcome => {
                conflict(format!("version {} of '{name}' was already {}", candidate.version, first.name()))
            }
            _ => Ok(()),
        }
    }

    fn sync(&self, change: Change) -> Result<()> {
        let _syncing = self.syncing.lock();
        let before = self.state.lock().clone();
        // A read alone would clear the fault of a failed write.
        let shares = matches!(change, Change::Evidence) || before.fault.is_some();
        let own = before.trial.as_ref().map(|(trial, _)| trial).filter(|trial| !trial.is_over());
        let trial = match &change {
            Change::Order(trial, _) => Some(trial),
            _ => own.filter(|trial| trial.is_halted() || (shares && before.is_on_trial)),
        };
        let mut report = trial.map(|trial| trial.take_report());
        if let (Change::Order(_, outcome), Some(report)) = (&change, &mut report) {
            report.verdict.get_or_insert((*outcome, format!("an operator {} it", outcome.name())));
        }
        // A record that vanishes, as when its volume is replaced, is written again by those that serve by it.
        let known = before.record.as_ref().filter(|_| before.choice.stable.is_some());
        let first = match &change {
            Change::Seed(stable) => Some(Record::seeded(stable.clone())),
            _ => known.cloned(),
        };
        let updated = self.records.update(&self.name, |stored| {
            let mut record = stored.or_else(|| first.clone())?;
            known.iter().for_each(|known| record.restore(known));
            report.iter().for_each(|report| record.apply(report, &before.settings, now()));
            Some(record)
        });
        if let (Err(_), Some(trial), Some(report)) = (&updated, trial, &report) {
            trial.give_back(report);
        }
        match (&updated, &change) {
            (Err(error), _) if error.code() == Code::Aborted => {}
            // The load fails, and says why.
            (Err(_), Change::Seed(_)) => {}
            (updated, _) => self.publish(&before, updated.clone()),
        }
        updated.map(drop)
    }

    fn publish(&self, before: &State, updated: Result<Option<Record>>) {
        let (record, fault) = match updated {
            Ok(record) => (record, None),
            Err(error) => (before.record.clone(), Some(error)),
        };
        let outline = |record: &Option<Record>| {
            record.as_ref().map(|it| (it.step, it.proved.clone(), it.rejected.len()))
        };
        let (has_stepped, has_new_fault) =
            (outline(&record) != outline(&before.record), fault != before.fault);
        match &fault {
            Some(error) if has_new_fault => {
                tracing::error!(model = %self.name, %error, "rollout: paused until the record can be read and written");
            }
            None if has_new_fault => {
                tracing::info!(model = %self.name, "rollout: the record is in reach again")
            }
            _ => {}
        }
        if let Some(record) = record.as_ref().filter(|_| has_stepped) {
            self.log_steps(before.record.as_ref(), record);
            self.records.remember(&self.name, record);
        }
        let _publishing = self.publishing.lock();
        {
            let mut state = self.state.lock();
            if let (Some((trial, _)), Some(record), None) = (&state.trial, &record, &fault) {
                trial.adopt(record);
            }
            (state.record, state.fault) = (record, fault);
        }
        if has_stepped || has_new_fault {
            self.host.server.reassign(&self.name);
        }
    }

    fn log_steps(&self, old: Option<&Record>, new: &Record) {
        let model = &self.name;
        let Some(old) = old else {
            return tracing::info!(%model, stable = new.proved.last().map(|it| it.version), "rollout: has a record");
        };
        for trial in &new.trials {
            if old.trial(&trial.candidate).map(|it| it.index()) != Some(trial.index()) {
                let (version, stage) = (trial.candidate.version, trial.stages.last().map(|it| &*it.stage));
                tracing::info!(%model, version, stable = trial.baseline, stage, "rollout: a stage began");
            }
        }
        let is_news = |verdict: &&Verdict| old.outcome(&verdict.trial.candidate).is_none();
        if let Some(Verdict { outcome, reason, trial, .. }) = new.verdict.as_ref().filter(is_news) {
            let version = trial.candidate.version;
            match outcome {
                Outcome::Promoted => tracing::info!(%model, version, %reason, "rollout: promoted"),
                Outcome::Rejected => tracing::warn!(%model, version, %reason, "rollout: rejected"),
            }
        }
    }
}

fn follow(rollout: &Weak<Rollout>, wakes: &Receiver<()>) {
    let mut shared = Instant::now();
    loop {
        let Some(pause) = rollout.upgrade().map(|rollout| {
            let (pace, state) = (rollout.records.pace(), rollout.state.lock());
            let is_idle =
                state.choice.candidate.is_none() && state.fault.is_none() && state.problem.is_none();
            if is_idle { pace.read_when_idle } else { pace.read_in_trial }
        }) else {
            return;
        };
        // Replicas that started together would otherwise write at the same moments.
        let is_woken = wakes.recv_timeout(pause.mul_f64(0.75 + fastrand::f64() / 4.0)).is_ok();
        let Some(rollout) = rollout.upgrade() else { return };
        let shares = is_woken || shared.elapsed() >= rollout.records.pace().share_evidence;
        if shares {
            shared = Instant::now();
        }
        // A failure is in the state, and has been logged.
        let _ = rollout.sync(if shares { Change::Evidence } else { Change::Nothing });
    }
}
