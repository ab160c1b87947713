//! Finds the front end for a request, and checks access before that front end sees it.

mod forward;

use std::any::Any;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode};
use infermux_engine::access::{Key, KeyEntry, KeyName, Operation, Refusal, Scope};
use infermux_engine::{ClientContext, Code, Error};
use infermux_telemetry::{Observed, Telemetry};
use infermux_tensor::Name;
use infermux_web::{Access, Client, FrontEnd, Offer, Request, Response, error_response, grpc};

use self::forward::Admission;
use crate::guard::{self, Guard};

/// Boxed, since a front end's future takes kilobytes, which every layer above would copy.
type Answer<'a> = BoxFuture<'a, Response>;

/// Makes a request's context from its headers and its id, if any model needs one.
pub type MakeContext = Box<dyn Fn(&HeaderMap, &str) -> Option<ClientContext> + Send + Sync>;

/// One is shared by every listener.
pub struct Router {
    front_ends: Vec<Box<dyn AnyFrontEnd>>,
    pub(crate) guard: Guard,
    pub telemetry: Telemetry,
    pub make_context: Option<MakeContext>,
}

/// Each front end's [`FrontEnd::seen_by`] for one key, in the router's order.
pub struct KeyViews(Vec<Box<dyn Any + Send + Sync>>);

/// What the connection knows about a request.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub offer: Offer,
    pub client: Client,
    pub is_foreign_host: bool,
}

/// A request, and the front end that has claimed it.
struct Claimed<'a, F: FrontEnd> {
    front_end: &'a F,
    index: usize,
    route: F::Route,
    request: Request,
}

/// Which method of each front end is asked for a route.
#[derive(Clone, Copy)]
enum Lookup {
    Http,
    Grpc,
    Fallback,
}

impl Router {
    pub fn new(guard: Guard, telemetry: Telemetry) -> Self {
        Self { front_ends: Vec::new(), guard, telemetry, make_context: None }
    }

    /// Adds a front end. Where two have a route, the one added first gets the request.
    pub fn with(mut self, front_end: impl FrontEnd) -> Self {
        self.front_ends.push(Box::new(front_end));
        self
    }

    /// Adds a front end that may be switched off, and then costs a request nothing.
    pub fn with_any(self, front_end: Option<impl FrontEnd>) -> Self {
        front_end.into_iter().fold(self, Self::with)
    }

    /// Called once, after the last request.
    pub fn close(&self) {
        self.front_ends.iter().for_each(|front_end| front_end.close());
        self.telemetry.close();
    }

    pub(crate) fn answer(
        &'static self,
        mut request: Request,
        mut arrival: Arrival,
    ) -> Observed<Answer<'static>> {
        let is_grpc = grpc::is_grpc(request.headers());
        if arrival.offer.platform && !is_grpc && self.front_ends.iter().any(|it| it.redirect(&mut request)) {
            arrival.offer = arrival.offer.once_rewritten();
        }
        let lookups: &[Lookup] = match (is_grpc, arrival.offer) {
            (true, Offer { grpc: true, .. }) => &[Lookup::Grpc],
            (true, _) => &[],
            (false, Offer { http: true, .. }) => &[Lookup::Http, Lookup::Fallback],
            (false, _) => &[Lookup::Http],
        };
        for &lookup in lookups {
            for (index, front_end) in self.front_ends.iter().enumerate() {
                match front_end.try_answer(self, index, lookup, request, arrival) {
                    Break(answer) => return answer,
                    Continue(unclaimed) => request = unclaimed,
                }
            }
        }
        let route = NoRoute::error(request.uri().path(), is_grpc, arrival.offer);
        self.dispatch(Claimed { front_end: &NoRoute, index: self.front_ends.len(), route, request }, arrival)
    }

    fn dispatch<'a, F: FrontEnd>(
        &'static self,
        mut claimed: Claimed<'a, F>,
        arrival: Arrival,
    ) -> Observed<Answer<'a>> {
        let operation = claimed.front_end.access(&claimed.route, &claimed.request).operation;
        let is_probe = matches!(operation, Operation::Health | Operation::Metrics);
        let mut observation = self.telemetry.observe(&claimed.request, arrival.client.address, is_probe);
        if let Some(make_context) = &self.make_context {
            observation.client = make_context(claimed.request.headers(), observation.request_id());
        }
        let answer: Answer<'a> = if arrival.is_foreign_host {
            let error = guard::host_refusal(&claimed.request);
            claimed.refuse(error.into())
        } else if self.guard.has_checks(&claimed.request) || may_describe_models(operation) {
            self.guarded(claimed, arrival, observation.is_recorded())
        } else {
            if F::FORWARDS {
                self.attach_forwarder(&mut claimed.request, Admission { operation, entry: None, arrival });
            }
            Box::pin(claimed.front_end.handle(claimed.route, claimed.request, arrival.client))
        };
        observation.wrap(answer)
    }

    /// The answer to a recorded request that showed a key gets a [`KeyName`] among its extensions.
    fn guarded<'a, F: FrontEnd>(
        &'static self,
        mut claimed: Claimed<'a, F>,
        arrival: Arrival,
        is_recorded: bool,
    ) -> Answer<'a> {
        let origin = self.guard.allowed_origin(claimed.request.headers());
        let entry = self.guard.identify(claimed.request.headers_mut());
        let key_name = entry.as_ref().filter(|_| is_recorded).map(|entry| KeyName(entry.key.name().clone()));
        let answer = match origin.as_ref().and_then(|_| self.guard.preflight(&claimed.request)) {
            Some(preflight) => Box::pin(std::future::ready(preflight)),
            None => self.admit(claimed, entry, arrival),
        };
        if origin.is_none() && key_name.is_none() {
            return answer;
        }
        Box::pin(async move {
            let mut response = answer.await;
            if let Some(origin) = origin {
                self.guard.permit(&origin, response.headers_mut());
            }
            if let Some(key_name) = key_name {
                response.extensions_mut().insert(key_name);
            }
            response
        })
    }

    fn admit<'a, F: FrontEnd>(
        &'static self,
        mut claimed: Claimed<'a, F>,
        entry: Option<Arc<KeyEntry<KeyViews>>>,
        arrival: Arrival,
    ) -> Answer<'a> {
        let Arrival { offer, client, .. } = arrival;
        let Claimed { front_end, route, request, .. } = &mut claimed;
        let (access, key) = (front_end.access(route, request), entry.as_ref().map(|entry| &entry.key));
        let Access { operation, skips_screening, .. } = access;
        let allows = |origin: &str| front_end.allows_origin(route, origin);
        if let Err(refusal) = self.guard.admit(request, &access, key, client, allows) {
            return claimed.refuse(refusal);
        }
        // Keys replace screening, and the metrics port is the operator's own.
        let is_screened =
            self.guard.keys.is_none() && (offer.http || offer.grpc || offer.platform) && !skips_screening;
        let screens = self.front_ends.iter().filter(|_| is_screened && may_describe_models(operation));
        let screens: Vec<_> = screens.filter_map(|it| it.screen(request, operation, client)).collect();
        // What needs no key is the same for every key.
        let mut entry = entry.filter(|_| operation.scope() != Scope::Open);
        Box::pin(async move {
            let mut hidden = Vec::new();
            for screen in screens {
                hidden.extend(screen.await);
            }
            if !hidden.is_empty() {
                entry = Some(Arc::new(KeyEntry { key: Key::refused_by(hidden), view: OnceLock::new() }));
            }
            let Claimed { front_end, index, route, mut request } = claimed;
            if F::FORWARDS {
                self.attach_forwarder(&mut request, Admission { operation, entry: entry.clone(), arrival });
            }
            match entry.as_deref().map_or(Some(front_end), |entry| self.view(entry, index)) {
                Some(view) => view.handle(route, request, client).await,
                None => forward::no_view(front_end, &route),
            }
        })
    }

    fn view<'a, F: FrontEnd>(
        &self,
        KeyEntry { key, view }: &'a KeyEntry<KeyViews>,
        index: usize,
    ) -> Option<&'a F> {
        let views = view.get_or_init(|| KeyViews(self.front_ends.iter().map(|it| it.seen_by(key)).collect()));
        views.0.get(index)?.downcast_ref()
    }
}

fn may_describe_models(operation: Operation) -> bool {
    matches!(operation.scope(), Scope::Any | Scope::Read)
}

impl<'a, F: FrontEnd> Claimed<'a, F> {
    #[cold]
    fn refuse(self, refusal: Refusal) -> Answer<'a> {
        let Self { front_end, route, request, .. } = self;
        front_end.count_refusal(&route, &request, &refusal.error);
        Box::pin(guard::refuse(request, refusal, move |error| front_end.render_error(&route, error)))
    }
}

/// [`FrontEnd`] without its route's type, so that different ones can share a list. The route goes from
/// lookup to handler inside `try_answer`, and so is never boxed.
trait AnyFrontEnd: Send + Sync {
    /// Gives the request back if this front end has no route for it.
    fn try_answer<'a>(
        &'a self,
        router: &'static Router,
        index: usize,
        lookup: Lookup,
        request: Request,
        arrival: Arrival,
    ) -> ControlFlow<Observed<Answer<'a>>, Request>;
    fn try_forwarded<'a>(
        &'a self,
        router: &Router,
        index: usize,
        request: Request,
        admission: &'a Admission,
    ) -> ControlFlow<Answer<'a>, Request>;
    fn redirect(&self, request: &mut Request) -> bool;
    fn seen_by(&self, key: &Key) -> Box<dyn Any + Send + Sync>;
    fn screen(
        &self,
        request: &Request,
        operation: Operation,
        client: Client,
    ) -> Option<BoxFuture<'_, Vec<Name>>>;
    fn close(&self);
}

impl<F: FrontEnd> AnyFrontEnd for F {
    fn try_answer<'a>(
        &'a self,
        router: &'static Router,
        index: usize,
        lookup: Lookup,
        request: Request,
        arrival: Arrival,
    ) -> ControlFlow<Observed<Answer<'a>>, Request> {
        let route = match lookup {
            Lookup::Http if arrival.offer.http || F::ON_EVERY_LISTENER => self.route(&request, arrival.offer),
            Lookup::Http => None,
            Lookup::Grpc => self.route_grpc(request.uri().path()),
            Lookup::Fallback => self.fallback(&request),
        };
        match route {
            Some(route) => {
                Break(router.dispatch(Claimed { front_end: self, index, route, request }, arrival))
            }
            None => Continue(request),
        }
    }

    fn try_forwarded<'a>(
        &'a self,
        router: &Router,
        index: usize,
        request: Request,
        admission: &'a Admission,
    ) -> ControlFlow<Answer<'a>, Request> {
        router.offer_forwarded(self, index, request, admission)
    }

    fn redirect(&self, request: &mut Request) -> bool {
        FrontEnd::redirect(self, request)
    }

    fn seen_by(&self, key: &Key) -> Box<dyn Any + Send + Sync> {
        Box::new(FrontEnd::seen_by(self, key))
    }

    fn screen(
        &self,
        request: &Request,
        operation: Operation,
        client: Client,
    ) -> Option<BoxFuture<'_, Vec<Name>>> {
        FrontEnd::screen(self, request, operation, client)
    }

    fn close(&self) {
        FrontEnd::close(self);
    }
}

/// Answers what no front end has claimed.
struct NoRoute;

impl NoRoute {
    fn error(path: &str, is_grpc: bool, offer: Offer) -> Error {
        match (is_grpc, offer) {
            (true, Offer { grpc: true, .. }) => {
                Error::new(Code::Unimplemented, format!("there is no gRPC method {path:.256}"))
            }
            (true, _) => Error::new(Code::Unimplemented, "gRPC is not served on this port"),
            (false, _) => Error::new(Code::NotFound, "Not Found")
                .with_any_hint((!offer.http).then_some("the HTTP APIs are not served on this port")),
        }
    }
}

impl FrontEnd for NoRoute {
    type Route = Error;

    fn route(&self, _: &Request, _: Offer) -> Option<Error> {
        None
    }

    fn access<'a>(&self, _: &'a Error, _: &Request) -> Access<'a> {
        Operation::Static.into()
    }

    fn seen_by(&self, _: &Key) -> Self {
        Self
    }

    async fn handle(&self, error: Error, request: Request, _: Client) -> Response {
        if grpc::is_grpc(request.headers()) {
            grpc::error_response(&error)
        } else {
            error_response(StatusCode::NOT_FOUND, &error)
        }
    }
}
