//! The table of paths. Names in it are still percent-encoded.

use std::sync::Arc;

use http::Method;
use infermux_core::access::Operation;
use infermux_core::{Error, Model, Result};
use infermux_web::decode_path;
use smallvec::SmallVec;

use crate::{State, metadata};

#[derive(Clone, Copy)]
pub(super) struct ModelPath<'a> {
    pub name: &'a str,
    /// Empty if the path has none.
    pub version: &'a str,
}

pub(super) enum Route<'a> {
    Infer(ModelPath<'a>),
    Generate { model: ModelPath<'a>, streams: bool },
    Admin(Admin<'a>),
}

/// An empty name means the whole server, or every region.
#[derive(Clone, Copy)]
pub(super) enum Admin<'a> {
    Server,
    Live,
    Ready,
    ModelReady(ModelPath<'a>),
    Metadata(ModelPath<'a>),
    Config(ModelPath<'a>),
    Statistics(ModelPath<'a>),
    Trace(&'a str),
    Logging,
    Index,
    Load(&'a str),
    Unload(&'a str),
    Regions { cuda: bool, name: &'a str, action: RegionAction },
}

#[derive(Clone, Copy)]
pub(super) enum RegionAction {
    Status,
    Register,
    Unregister,
}

impl ModelPath<'_> {
    pub async fn find(self, state: &State) -> Result<Arc<Model>> {
        metadata::find(state, &decode_path(self.name), self.version).await
    }

    pub async fn find_for_inference(self, state: &State) -> Result<(Arc<Model>, Option<Error>)> {
        metadata::find_for_inference(state, &decode_path(self.name), self.version).await
    }
}

impl<'a> Route<'a> {
    pub fn of(path: &'a str) -> Option<Self> {
        let parts: SmallVec<[&str; 8]> = path.splitn(8, ['/']).collect();
        let parts = parts.strip_prefix(&["", "v2"]).filter(|parts| !parts.contains(&""))?;
        Some(Self::Admin(match *parts {
            ["models", "stats"] => Admin::Statistics(ModelPath { name: "", version: "" }),
            ["models", name, "trace", "setting"] => Admin::Trace(name),
            ["models", name, "versions", version, ref rest @ ..]
                if version.bytes().all(|b| b.is_ascii_digit()) =>
            {
                return Self::of_model(ModelPath { name, version }, rest);
            }
            ["models", name, ref rest @ ..] => return Self::of_model(ModelPath { name, version: "" }, rest),
            [] => Admin::Server,
            ["health", "live"] => Admin::Live,
            ["health", "ready"] => Admin::Ready,
            ["trace", "setting"] => Admin::Trace(""),
            ["logging"] => Admin::Logging,
            ["repository", "index"] => Admin::Index,
            ["repository", "models", name, "load"] => Admin::Load(name),
            ["repository", "models", name, "unload"] => Admin::Unload(name),
            [kind @ ("systemsharedmemory" | "cudasharedmemory"), ref rest @ ..] => {
                let (name, action) = match *rest {
                    ["status"] => ("", RegionAction::Status),
                    ["unregister"] => ("", RegionAction::Unregister),
                    ["region", name, "status"] => (name, RegionAction::Status),
                    ["region", name, "register"] => (name, RegionAction::Register),
                    ["region", name, "unregister"] => (name, RegionAction::Unregister),
                    _ => return None,
                };
                Admin::Regions { cuda: kind == "cudasharedmemory", name, action }
            }
            _ => return None,
        }))
    }

    fn of_model(model: ModelPath<'a>, rest: &[&str]) -> Option<Self> {
        Some(match rest {
            ["infer"] => Self::Infer(model),
            ["generate"] => Self::Generate { model, streams: false },
            ["generate_stream"] => Self::Generate { model, streams: true },
            [] => Self::Admin(Admin::Metadata(model)),
            ["ready"] => Self::Admin(Admin::ModelReady(model)),
            ["config"] => Self::Admin(Admin::Config(model)),
            ["stats"] => Self::Admin(Admin::Statistics(model)),
            _ => return None,
        })
    }

    /// As an `Allow` header lists them.
    pub fn methods(&self) -> &'static str {
        let Self::Admin(route) = self else { return "POST" };
        match route {
            Admin::Trace(_) | Admin::Logging => "GET, POST",
            Admin::Index | Admin::Load(_) | Admin::Unload(_) => "POST",
            Admin::Regions { action: RegionAction::Register | RegionAction::Unregister, .. } => "POST",
            _ => "GET",
        }
    }

    pub fn takes(&self, method: &Method) -> bool {
        let methods = self.methods();
        methods == *method || methods.split(", ").any(|taken| taken == *method)
    }

    pub fn operation(&self) -> Operation {
        let Self::Admin(route) = self else { return Operation::Infer };
        match route {
            Admin::Live | Admin::Ready | Admin::ModelReady(_) => Operation::Health,
            Admin::Server | Admin::Metadata(_) => Operation::Metadata,
            Admin::Config(_) => Operation::ModelConfig,
            Admin::Statistics(_) => Operation::Statistics,
            Admin::Trace(_) => Operation::Trace,
            Admin::Logging => Operation::Logging,
            Admin::Index => Operation::Index,
            Admin::Load(_) | Admin::Unload(_) => Operation::Control,
            Admin::Regions { .. } => Operation::SharedMemory,
        }
    }
}
