//! The request path of a model that is captured or has a candidate: it chooses the version, and watches how
//! each request ends. Nothing here waits.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use infermux_engine::{Model, Route, Tap};
use infermux_model::{ClientContext, Code, Error, Payload, ReplyObserver, Request, Response, Result};

use crate::capture::{Capture, Sampled};
use crate::content::stable_hash;
use crate::copies::{Copies, Original, Purpose};
use crate::evidence::Side;
use crate::settings::{RolloutSettings, Stage};
use crate::trial::{Answer, Trial};

/// One stage of a trial, between two loads.
pub(crate) struct StageTap {
    pub trial: Arc<Trial>,
    pub copies: Copies,
    pub settings: Arc<RolloutSettings>,
    pub index: usize,
    pub stable: Weak<Model>,
    pub candidate: Weak<Model>,
    /// Whether a request that the candidate refuses may be tried on the stable version.
    pub may_confirm: bool,
    pub may_decode_differently: bool,
    pub keeps_differences: bool,
}

pub(crate) struct ModelTap {
    capture: Option<Arc<Capture>>,
    stage: Option<Arc<StageTap>>,
    /// Set in the tap of one request, if it matters whether that gets as far as the model.
    unsubmitted: Option<(Side, AtomicBool)>,
}

impl StageTap {
    pub fn stage(&self) -> Stage {
        self.settings.stage(self.index)
    }

    fn side_of(&self, model: &Arc<Model>) -> Option<Side> {
        let is = |version: &Weak<Model>| version.as_ptr() == Arc::as_ptr(model);
        is(&self.stable).then_some(Side::Stable).or(is(&self.candidate).then_some(Side::Candidate))
    }

    fn choose(&self, share: f64, client: &dyn Fn() -> Option<ClientContext>) -> Side {
        let draw = match &self.settings.sticky_header {
            None => fastrand::f64(),
            Some(header) => {
                // Its header is not known, as on a stream that was opened before the canary began.
                let Some(routing) = client().and_then(|client| client.routing) else { return Side::Stable };
                let value = routing.sticky.iter().find(|(name, _)| name == header);
                value
                    .map_or_else(fastrand::f64, |(_, hash)| sticky_draw(*hash, &self.trial.candidate.content))
            }
        };
        if draw < share { Side::Candidate } else { Side::Stable }
    }
}

/// From 0 to 1. The candidate's content takes part, so that the same users are not always the first.
fn sticky_draw(value: u64, content: &str) -> f64 {
    (stable_hash(&[&value.to_be_bytes()[..], content.as_bytes()].concat()) >> 11) as f64 / (1u64 << 53) as f64
}

impl ModelTap {
    /// `None` if there is nothing to do.
    pub fn of(capture: Option<Arc<Capture>>, stage: Option<Arc<StageTap>>) -> Option<Arc<dyn Tap>> {
        if capture.is_none() && stage.is_none() {
            return None;
        }
        Some(Arc::new(Self { capture, stage, unsubmitted: None }))
    }

    fn watch(&self, model: &Arc<Model>, request: &Request) -> Option<Watched> {
        let tap = self.stage.as_ref()?;
        let (side, is_shadow) = (tap.side_of(model)?, tap.stage() == Stage::Shadow);
        if !is_shadow
            && request.callers.is_empty()
            && let Some(routing) = ClientContext::current().and_then(|client| client.routing)
        {
            routing.version.get_or_init(|| model.version());
        }
        let signature = model.signatures().get(request.signature)?;
        let is_step = request.sequence.is_some() && model.spec().may_keep_sequences();
        let may_copy = !is_step && is_on_host(&request.payload) && (is_shadow || tap.may_confirm);
        let is_copied = may_copy && is_shadow == (side == Side::Stable);
        let original = is_copied.then(|| {
            let client = if tap.keeps_differences { ClientContext::of(request) } else { None };
            let (signature, request_id) = (signature.name.clone(), client.unwrap_or_default().request_id);
            Original { request: request.clone(), signature, request_id, began: Instant::now() }
        });
        Some(Watched {
            tap: tap.clone(),
            model: model.clone(),
            side,
            original,
            may_copy,
            streams: signature.streams,
            has_begun: false,
            has_ended: false,
        })
    }
}

/// A tensor on a GPU may be in a client's region, which the client reuses once it has its answer.
pub(crate) fn is_on_host(payload: &Payload) -> bool {
    payload.tensors().iter().all(|named| named.tensor.device_slice().is_none())
}

impl Tap for ModelTap {
    fn route(&self, client: &dyn Fn() -> Option<ClientContext>) -> Route {
        let Some(tap) = self.stage.as_ref().filter(|tap| !tap.trial.is_halted()) else {
            return Route::default();
        };
        let Stage::Canary(share) = tap.stage() else { return Route::default() };
        let side = tap.choose(share, client);
        let own = tap.may_decode_differently.then(|| -> Arc<dyn Tap> {
            let unsubmitted = Some((side, AtomicBool::new(true)));
            Arc::new(Self { capture: self.capture.clone(), stage: self.stage.clone(), unsubmitted })
        });
        Route { model: if side == Side::Candidate { tap.candidate.upgrade() } else { None }, tap: own }
    }

    fn splits_to(&self, model: &Arc<Model>) -> bool {
        let tap = self.stage.as_ref().filter(|tap| !tap.trial.is_halted() && tap.stage() != Stage::Shadow);
        tap.is_some_and(|tap| tap.side_of(model).is_some())
    }

    fn observe(
        &self,
        model: &Arc<Model>,
        request: &Request,
        is_routed: bool,
    ) -> Option<Box<dyn ReplyObserver>> {
        if let Some((_, is_unsubmitted)) = &self.unsubmitted {
            is_unsubmitted.store(false, Relaxed);
        }
        if request.is_uncounted {
            return None;
        }
        let sampled = self.capture.as_ref().and_then(|capture| capture.sample(model, request));
        let watched = if is_routed { self.watch(model, request) } else { None };
        if sampled.is_none() && watched.is_none() {
            return None;
        }
        Some(Box::new(Observers { sampled, watched }))
    }
}

/// A request that never reached its version was refused by a front end, which read it for that version.
impl Drop for ModelTap {
    fn drop(&mut self) {
        if let (Some(tap), Some((side, is_unsubmitted))) = (&self.stage, &self.unsubmitted)
            && is_unsubmitted.load(Relaxed)
        {
            tap.trial.add_doubtful(tap.index, *side);
        }
    }
}

impl fmt::Debug for ModelTap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelTap").finish_non_exhaustive()
    }
}

struct Observers {
    sampled: Option<Sampled>,
    watched: Option<Watched>,
}

impl ReplyObserver for Observers {
    fn see(&mut self, item: &Result<Response>, is_last: bool) {
        if let (Some(sampled), Ok(response)) = (self.sampled.take(), item) {
            sampled.answered(response);
        }
        if let Some(watched) = self.watched.as_mut().filter(|watched| !watched.has_ended) {
            (watched.has_begun, watched.has_ended) = (true, is_last || item.is_err());
            match item {
                Ok(response) if is_last => watched.answered(response),
                Ok(_) => {}
                Err(error) => watched.failed(error),
            }
        }
    }
}

/// A client's request, whose end is evidence.
struct Watched {
    tap: Arc<StageTap>,
    model: Arc<Model>,
    side: Side,
    /// Kept if a copy may follow.
    original: Option<Original>,
    /// The same for both versions, so that their refusals are treated alike.
    may_copy: bool,
    streams: bool,
    has_begun: bool,
    has_ended: bool,
}

impl Watched {
    fn is_shadow(&self) -> bool {
        self.tap.stage() == Stage::Shadow
    }

    fn copy(&mut self, purpose: Purpose) {
        if let Some(original) = self.original.take().filter(|_| !self.tap.trial.is_halted()) {
            self.tap.copies.send(&self.tap, original, purpose);
        }
    }

    fn answered(&mut self, response: &Response) {
        let tap = &self.tap;
        let answer =
            Answer { timing: response.timing, scores: tap.settings.comparer.scores(&response.payload) };
        tap.trial.add_answer(tap.index, self.side, &answer, false, |_| {});
        if self.is_shadow() {
            let is_comparable = !self.streams && is_on_host(&response.payload);
            self.copy(Purpose::Shadow(is_comparable.then(|| response.clone())));
        }
    }

    fn failed(&mut self, error: &Error) {
        let (trial, stage) = (&self.tap.trial, self.tap.index);
        match (error.code(), error.code().http_status()) {
            // A full queue says how much traffic there is, and a slow version is caught by its run times.
            (Code::Overloaded, _) if self.model.is_ready() => {}
            (_, 500..) => {
                trial.add_failure(stage, self.side, error);
                if self.is_shadow() {
                    self.copy(Purpose::Shadow(None));
                }
            }
            _ if self.is_shadow() => {}
            (code, _) if self.may_copy && code != Code::Cancelled => {
                self.copy(Purpose::Confirm(error.clone()))
            }
            _ => trial.add_doubtful(stage, self.side),
        }
    }
}

/// A version that hangs gives no error: its clients leave.
impl Drop for Watched {
    fn drop(&mut self) {
        if self.has_begun && !self.has_ended {
            self.answered(&Response::default());
        } else if !self.has_ended && !self.is_shadow() {
            self.tap.trial.add_doubtful(self.tap.index, self.side);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_are_spread_evenly_and_anew_for_each_candidate() {
        let first = |content: &'static str| (0..4000).filter(move |&user| sticky_draw(user, content) < 0.05);
        assert!((150..250).contains(&first("a").count()));
        assert!(first("a").filter(|&user| sticky_draw(user, "b") < 0.05).count() < 30);
    }
}
