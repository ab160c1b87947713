//! The table of paths. Names in it are still percent-encoded.

use std::sync::Arc;

use http::Method;
use infermux_engine::access::Operation;
use infermux_engine::{Code, Error, Model, ModelHandle, Result};
use infermux_web::decode_path;
use smallvec::SmallVec;

use crate::{State, metadata};

/// It borrows nothing from its path, so that it can travel beside the request.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub(super) action: Action,
    name: Span,
    version: Span,
}

/// Where a part begins and ends in its path. No URI is longer than these can count.
#[derive(Clone, Copy)]
struct Span(u16, u16);

#[derive(Clone, Copy)]
pub(super) struct ModelPath<'a> {
    /// On the routes of shared memory, a region's. If empty, the whole server or every region is meant.
    pub name: &'a str,
    /// Empty if the path has none.
    pub version: &'a str,
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    Infer,
    Generate { streams: bool },
    Admin(Admin),
}

#[derive(Clone, Copy)]
pub(super) enum Admin {
    Server,
    Live,
    Ready,
    ModelReady,
    Metadata,
    Config,
    Statistics,
    Trace,
    Logging,
    Index,
    Load,
    Unload,
    Regions { cuda: bool, action: RegionAction },
}

#[derive(Clone, Copy)]
pub(super) enum RegionAction {
    Status,
    Register,
    Unregister,
}

impl ModelPath<'_> {
    pub async fn find(self, state: &State) -> Result<Arc<Model>> {
        metadata::find(state, &decode_path(self.name), &decode_path(self.version))
            .await
            .map_err(|it| self.unknown(it))
    }

    pub async fn resolve(self, state: &State) -> Result<ModelHandle> {
        let (name, version) = (decode_path(self.name), decode_path(self.version));
        metadata::resolve(state, &name, &version).await.map_err(|error| self.unknown(error))
    }

    /// A path with an unknown label is a 404. Where the model has no labels to suggest, the answer
    /// is Triton's for a path that it does not have.
    pub fn unknown(self, error: Error) -> Error {
        let is_label = self.version.bytes().any(|byte| !byte.is_ascii_digit());
        match error.hint() {
            _ if !is_label || error.code() != Code::InvalidArgument => error,
            Some(hint) => Error::new(Code::NotFound, error.message()).with_hint(hint),
            None => Error::new(Code::NotFound, "Not Found"),
        }
    }
}

impl Span {
    /// `part` is empty, or a slice of `path`.
    fn of(part: &str, path: &str) -> Option<Self> {
        let start =
            if part.is_empty() { 0 } else { part.as_ptr().addr().checked_sub(path.as_ptr().addr())? };
        Some(Self(start.try_into().ok()?, (start + part.len()).try_into().ok()?))
    }
}

impl Route {
    pub fn of(path: &str) -> Option<Self> {
        let parts: SmallVec<[&str; 8]> = path.strip_prefix("/v2")?.splitn(7, ['/']).collect();
        let parts = parts.strip_prefix(&[""]).filter(|parts| !parts.contains(&""))?;
        let route = |action, name, version| {
            Some(Self { action, name: Span::of(name, path)?, version: Span::of(version, path)? })
        };
        let (admin, name) = match *parts {
            ["models", "stats"] => (Admin::Statistics, ""),
            ["models", name, "trace", "setting"] => (Admin::Trace, name),
            ["models", name, "versions", version, ref rest @ ..] => {
                return route(on_model(rest)?, name, version);
            }
            ["models", name, ref rest @ ..] => return route(on_model(rest)?, name, ""),
            [] => (Admin::Server, ""),
            ["health", "live"] => (Admin::Live, ""),
            ["health", "ready"] => (Admin::Ready, ""),
            ["trace", "setting"] => (Admin::Trace, ""),
            ["logging"] => (Admin::Logging, ""),
            ["repository", "index"] => (Admin::Index, ""),
            ["repository", "models", name, "load"] => (Admin::Load, name),
            ["repository", "models", name, "unload"] => (Admin::Unload, name),
            [kind @ ("systemsharedmemory" | "cudasharedmemory"), ref rest @ ..] => {
                let (name, action) = match *rest {
                    ["status"] => ("", RegionAction::Status),
                    ["unregister"] => ("", RegionAction::Unregister),
                    ["region", name, "status"] => (name, RegionAction::Status),
                    ["region", name, "register"] => (name, RegionAction::Register),
                    ["region", name, "unregister"] => (name, RegionAction::Unregister),
                    _ => return None,
                };
                (Admin::Regions { cuda: kind == "cudasharedmemory", action }, name)
            }
            _ => return None,
        };
        route(Action::Admin(admin), name, "")
    }

    /// `path` is the one that the route was made of.
    pub(super) fn names(self, path: &str) -> ModelPath<'_> {
        let part = |Span(start, end)| path.get(start.into()..end.into()).unwrap_or_default();
        ModelPath { name: part(self.name), version: part(self.version) }
    }

    /// As an `Allow` header lists them.
    pub fn methods(self) -> &'static str {
        let Action::Admin(route) = self.action else { return "POST" };
        match route {
            Admin::Trace | Admin::Logging => "GET, POST",
            Admin::Index | Admin::Load | Admin::Unload => "POST",
            Admin::Regions { action: RegionAction::Register | RegionAction::Unregister, .. } => "POST",
            _ => "GET",
        }
    }

    pub fn takes(self, method: &Method) -> bool {
        let methods = self.methods();
        methods == *method || methods.split(", ").any(|taken| taken == *method)
    }

    pub fn operation(self) -> Operation {
        let Action::Admin(route) = self.action else { return Operation::Infer };
        match route {
            Admin::Live | Admin::Ready | Admin::ModelReady => Operation::Health,
            Admin::Server | Admin::Metadata => Operation::Metadata,
            Admin::Config => Operation::ModelConfig,
            Admin::Statistics => Operation::Statistics,
            Admin::Trace => Operation::Trace,
            Admin::Logging => Operation::Logging,
            Admin::Index => Operation::Index,
            Admin::Load | Admin::Unload => Operation::Control,
            Admin::Regions { .. } => Operation::SharedMemory,
        }
    }
}

fn on_model(rest: &[&str]) -> Option<Action> {
    Some(match rest {
        ["infer"] => Action::Infer,
        ["generate"] => Action::Generate { streams: false },
        ["generate_stream"] => Action::Generate { streams: true },
        [] => Action::Admin(Admin::Metadata),
        ["ready"] => Action::Admin(Admin::ModelReady),
        ["config"] => Action::Admin(Admin::Config),
        ["stats"] => Action::Admin(Admin::Statistics),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_found_again_in_the_longest_path_that_a_request_can_have() {
        let name = "m".repeat(65_504);
        let uri: http::Uri = format!("/v2/models/{name}/versions/123/infer").parse().unwrap();
        let found = Route::of(uri.path()).unwrap().names(uri.path());
        assert_eq!((found.name, found.version), (&*name, "123"));
        assert!(format!("{uri}s").parse::<http::Uri>().is_err());
    }
}
