//! Passes a request that one front end has rewritten to the front end that has its new route.
//!
//! The request was admitted, and counted against its key's rate, before its body was read. So it is not
//! checked again, and can reach only a route that would have had the same check.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use infermux_engine::Error;
use infermux_engine::access::{KeyEntry, Operation};
use infermux_web::{Forwarder, FrontEnd, Request, Response};

use super::{Answer, Arrival, KeyViews, NoRoute, Router};

/// What a request was admitted for.
#[derive(Clone)]
pub(super) struct Admission {
    pub operation: Operation,
    pub entry: Option<Arc<KeyEntry<KeyViews>>>,
    pub arrival: Arrival,
}

impl Router {
    pub(super) fn attach_forwarder(&'static self, request: &mut Request, admission: Admission) {
        let forwarder = Forwarder::new(move |request| Box::pin(self.forward(request, admission.clone())));
        request.extensions_mut().insert(forwarder);
    }

    async fn forward(&self, mut request: Request, admission: Admission) -> Response {
        for (index, front_end) in self.front_ends.iter().enumerate() {
            let answer = match front_end.try_forwarded(self, index, request, &admission) {
                Break(answer) => answer,
                Continue(unclaimed) => {
                    request = unclaimed;
                    continue;
                }
            };
            return answer.await;
        }
        let error = NoRoute::error(request.uri().path(), false, admission.arrival.offer.once_rewritten());
        NoRoute.render_error(&error, &error)
    }

    pub(super) fn offer_forwarded<'a, F: FrontEnd>(
        &self,
        front_end: &'a F,
        index: usize,
        request: Request,
        Admission { operation, entry, arrival }: &'a Admission,
    ) -> ControlFlow<Answer<'a>, Request> {
        // A route with a model of its own, as a service's has, is not for the model that the request names.
        let is_admitted = |route: &F::Route| {
            let access = front_end.access(route, &request);
            access.operation == *operation && access.model.is_none()
        };
        let route = front_end.route(&request, arrival.offer.once_rewritten()).filter(is_admitted);
        let Some(route) = route else { return Continue(request) };
        let answer: Answer<'a> = match entry.as_deref().map_or(Some(front_end), |it| self.view(it, index)) {
            Some(view) => Box::pin(view.handle(route, request, arrival.client)),
            None => Box::pin(std::future::ready(no_view(front_end, &route))),
        };
        Break(answer)
    }
}

pub(super) fn no_view<F: FrontEnd>(front_end: &F, route: &F::Route) -> Response {
    front_end.render_error(route, &Error::internal("this API has no view for the key"))
}
