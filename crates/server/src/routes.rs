//! The one ordered table of routes that every listener shares.

use std::sync::{Arc, OnceLock};

use http::{Method, StatusCode};
use infermux_bentoml::{Client, Screening};
use infermux_engine::access::{Key, KeyName, Operation, Pass, Refusal};
use infermux_engine::{Code, Error, Server};
use infermux_ops::Page;
use infermux_telemetry::Telemetry;
use infermux_web::{Answer, Request, Response, error_response, grpc};

use crate::guard::{self, Asked, Guard};

/// Each front end's options.
#[derive(Default)]
pub struct FrontEnds {
    pub kserve: infermux_kserve::Options,
    pub tfserving: infermux_tfserving::Options,
    pub service: infermux_bentoml::Options,
    pub ops: infermux_ops::Options,
    pub guard: Guard,
}

impl FrontEnds {
    pub fn limit_requests(&mut self, bytes: usize) {
        (self.kserve.http.max_request_bytes, self.kserve.grpc.max_request_bytes) = (bytes, bytes);
        (self.tfserving.max_request_bytes, self.service.body_limit) = (bytes, bytes);
    }
}

/// What one listener answers.
#[derive(Debug, Clone, Copy)]
pub struct Offer {
    pub http: bool,
    pub grpc: bool,
    pub metrics: bool,
}

/// The front ends, over the whole server or over what one key may know of it.
pub struct Apis {
    kserve: infermux_kserve::Api,
    tfserving: infermux_tfserving::Api,
    service: infermux_bentoml::Api,
    ops: infermux_ops::Api,
}

pub struct Routes {
    apis: Apis,
    pub guard: Guard,
    /// Whether TensorFlow Serving's REST API admits pages of any origin.
    tfserving_cors: bool,
    pub telemetry: Telemetry,
}

/// Who answers a request.
enum Destination {
    KServe(infermux_kserve::Target),
    KServeGrpc,
    TfServing,
    TfServingGrpc,
    Service(infermux_bentoml::Target),
    Page(Page),
    OpsGrpc,
    /// A path that nothing has, where services are served.
    BesideServices,
    Nowhere(Error),
}

impl Routes {
    pub fn new(server: &Server, options: FrontEnds, telemetry: Telemetry) -> Self {
        Self {
            telemetry,
            guard: options.guard,
            tfserving_cors: options.tfserving.cors,
            apis: Apis {
                kserve: infermux_kserve::Api::new(server.clone(), options.kserve),
                tfserving: infermux_tfserving::Api::new(server.clone(), options.tfserving),
                service: infermux_bentoml::Api::new(server.clone(), options.service),
                ops: infermux_ops::Api::new(server.clone(), options.ops),
            },
        }
    }

    /// Called once, after the last request.
    pub fn close(&self) {
        self.apis.kserve.flush_traces();
        self.telemetry.close();
    }

    pub fn answer(
        &self,
        request: Request,
        offer: Offer,
        client: Client,
        is_foreign_host: bool,
    ) -> impl Future<Output = Response> + Unpin {
        self.telemetry.watch(request, client.address, move |request, is_observed| -> Answer<'_> {
            if is_foreign_host {
                let error = guard::host_refusal(&request);
                self.count_refusal(&self.destination(&request, offer), &request, &error);
                return Box::pin(guard::refuse(request, error.into()));
            }
            self.route(request, offer, client, is_observed)
        })
    }

    fn route(&self, request: Request, offer: Offer, client: Client, is_observed: bool) -> Answer<'_> {
        let destination = self.destination(&request, offer);
        let screening = self.screening(&destination, &request, offer, client);
        if screening.is_some() || self.guard.has_a_say(&request) {
            return self.guarded(destination, request, client, is_observed, screening);
        }
        self.deliver(destination, request, client, None)
    }

    /// Without keys, a service's middleware is its only guard, so it has a say in what is told of the
    /// service. The metrics port is the operator's own.
    #[inline]
    fn screening(
        &self,
        to: &Destination,
        request: &Request,
        offer: Offer,
        client: Client,
    ) -> Option<Box<Screening>> {
        let services = &self.apis.service;
        let is_own_route = matches!(to, Destination::Service(_));
        if !services.has_services()
            || (is_own_route && !services.has_several_services())
            || self.guard.keys.is_some()
            || !(offer.http || offer.grpc)
        {
            return None;
        }
        // Of a service's own routes, only the metrics tell of other services.
        let operation =
            self.operation(to, request).ok().filter(|&it| !is_own_route || it == Operation::Metrics)?;
        Screening::of(request, operation, client).filter(|_| services.has_middleware()).map(Box::new)
    }

    async fn screened(
        &self,
        to: Destination,
        request: Request,
        client: Client,
        screening: Box<Screening>,
    ) -> Response {
        let refusers = self.apis.service.refusers(&screening).await;
        let pass = (!refusers.is_empty())
            .then(|| Arc::new(Pass { key: Key::refused_by(refusers), view: OnceLock::new() }));
        self.deliver(to, request, client, pass).await
    }

    fn destination(&self, request: &Request, offer: Offer) -> Destination {
        let (path, Apis { kserve, tfserving, service, .. }) = (request.uri().path(), &self.apis);
        if grpc::is_grpc(request.headers()) {
            return match path {
                _ if !offer.grpc => {
                    Destination::Nowhere(Error::new(Code::Unimplemented, "gRPC is not served on this port"))
                }
                _ if kserve.claims(path) => Destination::KServeGrpc,
                _ if tfserving.claims(path) => Destination::TfServingGrpc,
                _ => Destination::OpsGrpc,
            };
        }
        let has_protocols = offer.http && !service.overrides(path);
        if has_protocols && kserve.claims(path) {
            return Destination::KServe(infermux_kserve::Target::of(request));
        }
        if has_protocols && tfserving.claims(path) {
            return Destination::TfServing;
        }
        if offer.http && (offer.metrics || path != "/metrics") && service.claims(path) {
            return Destination::Service(service.target(request));
        }
        let is_offered = |page: &Page| match page.operation() {
            Operation::Metrics => offer.metrics,
            Operation::Health => offer.http || offer.metrics,
            _ => offer.http,
        };
        match Page::at(path).filter(is_offered) {
            Some(page) => Destination::Page(page),
            None if offer.http && service.has_services() => {
                service.unlisted().map_or(Destination::BesideServices, Destination::Service)
            }
            None => not_found(offer),
        }
    }

    /// The answer to an observed request that showed a key has a [`KeyName`] among its extensions.
    fn guarded(
        &self,
        destination: Destination,
        mut request: Request,
        client: Client,
        is_observed: bool,
        screening: Option<Box<Screening>>,
    ) -> Answer<'_> {
        let origin = self.guard.allowed_origin(request.headers());
        let pass = self.guard.identify(request.headers_mut());
        let key = pass.as_ref().map(|pass| &pass.key);
        let key_name = key.filter(|_| is_observed).map(|key| KeyName(key.name().clone()));
        let answer = match origin.as_ref().and_then(|_| self.guard.preflight(&request)) {
            Some(preflight) => at_once(preflight),
            None => match self.admit(&destination, &mut request, key, client) {
                Ok(binds) => match screening {
                    Some(screening) => Box::pin(self.screened(destination, request, client, screening)),
                    None => self.deliver(destination, request, client, pass.filter(|_| binds)),
                },
                Err(refusal) => {
                    self.count_refusal(&destination, &request, &refusal.error);
                    Box::pin(guard::refuse(request, refusal))
                }
            },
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

    fn operation(&self, destination: &Destination, request: &Request) -> Result<Operation, Error> {
        Ok(match destination {
            Destination::KServe(target) => target.operation(request),
            Destination::TfServing => self.apis.tfserving.operation(request),
            Destination::Service(target) => target.operation(request),
            Destination::Page(page) => page.operation(),
            Destination::BesideServices | Destination::Nowhere(_) => Operation::Static,
            Destination::KServeGrpc | Destination::TfServingGrpc | Destination::OpsGrpc => {
                let path = request.uri().path();
                let unknown =
                    || Error::new(Code::Unimplemented, format!("there is no gRPC method {path:.256}"));
                guard::methods::operation(path).ok_or_else(unknown)?
            }
        })
    }

    /// Returns whether the request is answered through its key's view. Health is the same for every key.
    fn admit(
        &self,
        destination: &Destination,
        request: &mut Request,
        key: Option<&Key>,
        client: Client,
    ) -> Result<bool, Refusal> {
        let operation = self.operation(destination, request)?;
        let model = if let Destination::Service(target) = destination { target.model() } else { None };
        let is_kserve = matches!(destination, Destination::KServe(_) | Destination::KServeGrpc);
        let is_grpc = matches!(
            destination,
            Destination::KServeGrpc | Destination::TfServingGrpc | Destination::OpsGrpc
        );
        let asked = Asked { operation, model, is_grpc, is_kserve };
        self.guard.admit(request, &asked, key, client, |origin| match destination {
            Destination::Service(target) => target.allows_origin(origin),
            Destination::TfServing => self.tfserving_cors && operation != Operation::Metrics,
            _ => false,
        })?;
        Ok(operation != Operation::Health)
    }

    #[cold]
    fn count_refusal(&self, destination: &Destination, request: &Request, error: &Error) {
        match destination {
            Destination::KServe(_) | Destination::KServeGrpc => {
                self.apis.kserve.count_refusal(request, error)
            }
            Destination::TfServing | Destination::TfServingGrpc => {
                self.apis.tfserving.count_refusal(request, error)
            }
            Destination::Service(target) => target.count_refusal(request, error),
            _ => {}
        }
    }

    fn seen_by<'a>(&'a self, pass: &'a Option<Arc<Pass<Apis>>>) -> &'a Apis {
        let Some(Pass { key, view }) = pass.as_deref() else { return &self.apis };
        view.get_or_init(|| Apis {
            kserve: self.apis.kserve.seen_by(key),
            tfserving: self.apis.tfserving.seen_by(key),
            service: self.apis.service.seen_by(key),
            ops: self.apis.ops.seen_by(key),
        })
    }

    fn deliver(
        &self,
        to: Destination,
        request: Request,
        client: Client,
        pass: Option<Arc<Pass<Apis>>>,
    ) -> Answer<'_> {
        match to {
            // With no pass to hold, they need no `async` block, whose future would carry the request twice.
            Destination::KServe(target) if pass.is_none() => Box::pin(self.apis.kserve.http(target, request)),
            Destination::KServeGrpc if pass.is_none() => Box::pin(self.apis.kserve.grpc(request)),
            Destination::KServe(target) => {
                Box::pin(async move { self.seen_by(&pass).kserve.http(target, request).await })
            }
            Destination::KServeGrpc => {
                Box::pin(async move { self.seen_by(&pass).kserve.grpc(request).await })
            }
            Destination::TfServing => {
                Box::pin(async move { self.seen_by(&pass).tfserving.http(request).await })
            }
            Destination::TfServingGrpc => {
                Box::pin(async move { self.seen_by(&pass).tfserving.grpc(request).await })
            }
            Destination::Service(target) if target.is_index() => {
                let page = self.apis.ops.index(&request);
                Box::pin(
                    async move { self.seen_by(&pass).service.index(target, request, client, page).await },
                )
            }
            Destination::Service(target) => {
                Box::pin(async move { self.seen_by(&pass).service.http(target, request, client).await })
            }
            Destination::Page(_) if !matches!(*request.method(), Method::GET | Method::HEAD) => {
                at_once(error_response(StatusCode::METHOD_NOT_ALLOWED, &Error::invalid("Method Not Allowed")))
            }
            Destination::Page(page) => {
                Box::pin(async move { self.seen_by(&pass).ops.http(page, request).await })
            }
            Destination::OpsGrpc => Box::pin(async move {
                self.apis.ops.grpc(request).await.unwrap_or_else(|error| grpc::error_response(&error))
            }),
            Destination::BesideServices => at_once(self.apis.service.not_found(self.guard.is_open())),
            Destination::Nowhere(error) if grpc::is_grpc(request.headers()) => {
                at_once(grpc::error_response(&error))
            }
            Destination::Nowhere(error) => at_once(error_response(StatusCode::NOT_FOUND, &error)),
        }
    }
}

fn at_once(response: Response) -> Answer<'static> {
    Box::pin(std::future::ready(response))
}

fn not_found(offer: Offer) -> Destination {
    let error = Error::new(Code::NotFound, "Not Found");
    Destination::Nowhere(if offer.http {
        error
    } else {
        error.with_hint("the HTTP APIs are not served on this port")
    })
}
