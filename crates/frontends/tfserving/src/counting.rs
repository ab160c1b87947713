//! Which calls are counted as inference in the server's own metrics, and for which model.

use http::Method;
use infermux_engine::{ApiKind, Error, RequestCount};
use infermux_web::{Request, grpc};

use crate::Api;
use crate::rest::Route;

impl Api {
    /// For a request that was refused before it came to this front end.
    pub fn count_refusal(&self, request: &Request, error: &Error) {
        let path = request.uri().path();
        if grpc::is_grpc(request.headers()) {
            self.count_call(path).fail(error);
        } else {
            count_rest_failure(self.count_rest(request.method()), path, error);
        }
    }

    pub(crate) fn count_call(&self, path: &str) -> RequestCount<'_> {
        match path.strip_prefix("/tensorflow.serving.PredictionService/") {
            Some("Predict" | "Classify" | "Regress" | "MultiInference") => {
                self.server.count_request(ApiKind::TfServingGrpc)
            }
            _ => RequestCount::none(),
        }
    }

    /// Only inference takes POST.
    pub(crate) fn count_rest(&self, method: &Method) -> RequestCount<'_> {
        match *method {
            Method::POST => self.server.count_request(ApiKind::TfServingRest),
            _ => RequestCount::none(),
        }
    }
}

#[cold]
pub(crate) fn count_rest_failure(mut count: RequestCount<'_>, path: &str, error: &Error) {
    if let Ok(route) = Route::parse(&Method::POST, path) {
        count.asked_for(&route.model, &route.version);
    }
    count.fail(error);
}
