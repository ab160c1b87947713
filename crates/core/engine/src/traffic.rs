//! The hook by which a policy outside the engine chooses a model's versions, and sees its traffic.
//!
//! The policy is asked only when a model's state changes. A request meets nothing but the [`Tap`] that the
//! policy then gave, so a model without one pays a branch.

use std::fmt::Debug;
use std::io;
use std::path::Path;
use std::sync::Arc;

use infermux_metrics::Page;
use infermux_model::{ClientContext, Error, ReplyObserver, Request, Result};
use infermux_tensor::Name;

use crate::model::Model;

pub trait TrafficPolicy: Debug + Send + Sync {
    /// Called after each change to a model, and after [`Server::reassign`](crate::Server::reassign). The
    /// repository's lock is held, so it must neither block nor call the server.
    fn assign(&self, name: &Name, model: &ModelView<'_>, loaded: &[&Arc<Model>]) -> Assignment;

    /// A digest of a version's files, which are local. It blocks.
    fn identify(&self, files: &Path) -> io::Result<String>;

    /// Called between an identified version's load and its first request. An error fails the load. It blocks.
    fn loaded(&self, name: &Name, version: i64, content: &str) -> Result<()>;

    fn write_metrics(&self, page: &mut Page, is_visible: &dyn Fn(&str) -> bool);
}

#[derive(Debug, Default)]
pub struct ModelView<'a> {
    /// Highest first.
    pub versions: Vec<VersionView<'a>>,
    /// The version that has answered requests that name none.
    pub default: Option<i64>,
    /// False for a lone file or a service, which is replaced in place.
    pub has_version_folders: bool,
    /// Whether the version policy lists versions by number.
    pub is_pinned: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct VersionView<'a> {
    pub number: i64,
    /// Also false for every version of a model that is not wanted.
    pub on_disk: bool,
    /// The version policy would load it.
    pub is_picked: bool,
    pub is_labelled: bool,
    /// Its files, as they are now, failed to load.
    pub failed: bool,
    /// The digest of its files as they are now. `None` until it has been identified.
    pub content: Option<&'a str>,
    pub is_loaded: bool,
    /// The digest of the files that were loaded. `None` if that was before the policy chose versions.
    pub loaded_content: Option<&'a str>,
}

#[derive(Debug, Default)]
pub struct Assignment {
    /// `None` leaves the versions to the version policy.
    pub versions: Option<AssignedVersions>,
    pub tap: Option<Arc<dyn Tap>>,
    /// About settings that have no effect.
    pub warnings: Vec<Error>,
}

#[derive(Debug, Default)]
pub struct AssignedVersions {
    /// Those whose present files are wanted. One whose content is not known is only identified, and loads
    /// if it is still wanted after that.
    pub load: Vec<i64>,
    /// Any other that is loaded is retired.
    pub keep: Vec<i64>,
    /// Answers the requests that name no version, unless the tap routes them elsewhere.
    pub default: Option<i64>,
    /// It is reported like a failed load.
    pub problem: Option<Error>,
    /// The problem may pass by itself, and a server that is starting stays unready until it does.
    pub is_waiting: bool,
}

/// Sits on one model's request path. It must not block, nor hold a version other than weakly.
pub trait Tap: Debug + Send + Sync {
    /// For a request that names no version.
    fn route(&self, client: &dyn Fn() -> Option<ClientContext>) -> Route;

    /// Whether `model` is one of several versions that share the requests that name none.
    fn splits_to(&self, model: &Arc<Model>) -> bool;

    /// Called just before `model` is given `request`, which `is_routed` if it named no version.
    fn observe(
        &self,
        model: &Arc<Model>,
        request: &Request,
        is_routed: bool,
    ) -> Option<Box<dyn ReplyObserver>>;
}

#[derive(Default)]
pub struct Route {
    /// In place of the default version.
    pub model: Option<Arc<Model>>,
    /// In place of the model's tap, for this request. It is dropped with the request's handle.
    pub tap: Option<Arc<dyn Tap>>,
}
