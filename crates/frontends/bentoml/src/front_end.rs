//! Finds the service that a request belongs to, and tells the router what it asks for.

use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use infermux_engine::access::{Key, Operation};
use infermux_engine::{Error, ModelHandle};
use infermux_tensor::Name;
use infermux_web::{Access, Client, FrontEnd, Offer, Request, Response, decode_path};

use crate::api::{Api, begin_count};
use crate::routes::Route;
use crate::screening::Screening;
use crate::service::Service;

pub enum Target {
    Service(ModelHandle, Arc<Service>, Route),
    /// A path that differs from a route by its last slash, or may belong to a service that is not loaded.
    Unresolved,
    /// A path that no front end has.
    NotFound,
}

impl Api {
    /// A front end for only those paths under `/v2` and `/v1/models` that a service declares. It goes
    /// before the APIs with those prefixes, and `self` after them, so a mount at `/` does not hide them.
    pub fn declared_paths(&self) -> Self {
        Self { only_declared: true, ..self.clone() }
    }

    /// A service's command may itself be such a server, so it has those paths unless other models need them.
    fn declares(&self, path: &str) -> bool {
        let is_own = |it: &Service| {
            it.routes.declares(path)
                || (self.is_alone && it.description.has_command() && it.routes.mount(path).is_some())
        };
        (path.starts_with("/v2") || path.starts_with("/v1/models"))
            && self.services().any(|(_, it)| is_own(&it))
    }

    fn with_middleware(&self) -> impl Iterator<Item = (ModelHandle, Arc<Service>)> {
        self.services().filter(|(_, service)| !self.only_declared && service.description.has_middleware())
    }
}

impl FrontEnd for Api {
    type Route = Target;

    fn route(&self, request: &Request, offer: Offer) -> Option<Target> {
        let path = request.uri().path();
        if self.slots.is_empty()
            || path.starts_with("/_infermux")
            || (path == "/metrics" && !offer.metrics)
            || (self.only_declared && !self.declares(path))
        {
            return None;
        }
        let (decoded, mut is_claimed) = (decode_path(path), false);
        for slot in self.slots.iter() {
            is_claimed |= match slot.service(&self.server) {
                Some((model, service)) => match service.routes.find(&decoded, request.method()) {
                    Some(route) => return Some(Target::Service(model, service, route)),
                    None => service.routes.is_off_by_a_slash(&decoded),
                },
                // The routes of a service that is not loaded are unknown, so any path might be one.
                None => !matches!(path, "/" | "/docs" | "/docs/" | "/openapi.json" | "/metrics"),
            };
        }
        is_claimed.then_some(Target::Unresolved)
    }

    /// Middleware also sees the paths that nothing has, and may answer or rewrite them.
    fn fallback(&self, _: &Request) -> Option<Target> {
        if self.only_declared || self.slots.is_empty() {
            return None;
        }
        let first = self.with_middleware().next();
        Some(
            first.map_or(Target::NotFound, |(model, service)| {
                Target::Service(model, service, Route::Unlisted)
            }),
        )
    }

    fn access<'a>(&self, target: &'a Target, request: &Request) -> Access<'a> {
        let is_probe =
            || ["/healthz", "/livez", "/readyz"].iter().any(|end| request.uri().path().ends_with(end));
        match target {
            Target::Service(model, service, route) => {
                // The metrics page covers every service, and lists those that its reader may see.
                let is_shared = *route == Route::Metrics;
                Access {
                    model: (!is_shared).then(|| model.name().as_str()),
                    skips_screening: !is_shared || self.slots.len() == 1,
                    ..service.operation(*route, request.method(), request.headers()).into()
                }
            }
            Target::Unresolved if is_probe() => Operation::Health.into(),
            Target::Unresolved => Operation::Unknown.into(),
            Target::NotFound => Operation::Static.into(),
        }
    }

    fn seen_by(&self, key: &Key) -> Self {
        Self { server: self.server.seen_by(key), own_metrics: Arc::default(), ..self.clone() }
    }

    fn handle(
        &self,
        target: Target,
        request: Request,
        client: Client,
    ) -> impl Future<Output = Response> + Send {
        self.answer(target, request, client)
    }

    fn count_refusal(&self, target: &Target, request: &Request, error: &Error) {
        if let Target::Service(model, ..) = target {
            begin_count(model, self.access(target, request).operation).fail(error);
        }
    }

    fn allows_origin(&self, target: &Target, origin: &str) -> bool {
        matches!(target, Target::Service(_, service, _) if service.allows_origin(origin))
    }

    /// Hides each service whose middleware refuses the caller.
    fn screen(
        &self,
        request: &Request,
        operation: Operation,
        client: Client,
    ) -> Option<BoxFuture<'_, Vec<Name>>> {
        self.with_middleware().next()?;
        let screening = &Screening::of(request, operation, client)?;
        let verdicts = self.with_middleware().map(|(model, service)| {
            let screening = screening.clone();
            async move { (!screening.passes(&model, &service).await).then(|| model.name().clone()) }
        });
        let verdicts = join_all(verdicts.collect::<Vec<_>>());
        Some(Box::pin(async { verdicts.await.into_iter().flatten().collect() }))
    }
}
