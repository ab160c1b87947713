//! Where KServe V1, which shares these paths, differs: it lists the models, and tells readiness by the status.

use http::request::Parts;
use http::{Method, StatusCode};
use infermux_engine::{Code, Error, Result, VersionChoice, VersionState};
use infermux_web::Response;
use serde_json::json;

use super::route::{Action, Route, after_prefix};
use crate::Api;

impl Api {
    /// `None` for a request that is answered as usual.
    pub(super) fn kserve_v1(&self, head: &Parts) -> Option<Result<Response>> {
        let path = head.uri.path();
        let answer = |body: serde_json::Value| Some(Ok(infermux_web::json(StatusCode::OK, body.to_string())));
        if matches!(after_prefix(path)?, "" | "/") && matches!(head.method, Method::GET | Method::HEAD) {
            let mut names = self.server.model_names();
            names.sort_unstable();
            return answer(json!({ "models": names.iter().map(|name| name.as_str()).collect::<Vec<_>>() }));
        }
        // A path with a version is TensorFlow Serving's alone.
        let route = Route::parse(&head.method, path).ok().filter(|it| it.version == VersionChoice::Latest)?;
        let Route { model: name, version, action } = route;
        if !(self.server.sees(&name) && self.server.has_model(&name)) {
            return None;
        }
        let is_ready = match (action, self.server.ready_model(&name, &version)) {
            (Action::Status, Ok(model)) => model.is_ready() && !self.server.is_draining(),
            (Action::Status, Err(_)) if self.would_load(&name) => {
                return answer(json!({ "name": name, "ready": true }));
            }
            (Action::Status, Err(_)) => false,
            (Action::Predict, Err(_)) => self.server.loads_on_demand(),
            _ => true,
        };
        let unready = || Error::new(Code::Unavailable, format!("Model with name {name} is not ready."));
        (!is_ready).then(|| Err(unready().with_hint("/_infermux/models and the server's log say why")))
    }

    /// Whether a request would load the model, which has not failed to so far.
    fn would_load(&self, name: &str) -> bool {
        self.server.loads_on_demand()
            && self.server.statuses(Some(name)).iter().all(|status| status.state != VersionState::Failed)
    }
}
