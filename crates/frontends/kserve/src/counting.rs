//! Which requests are counted as inference, under which API and for which model.

use infermux_engine::{ApiKind, Error, RequestCount, VersionChoice};
use infermux_web::Request;

use crate::{Api, Target, grpc};

impl Api {
    /// For a request that was refused before it came to this front end.
    pub fn count_refusal(&self, request: &Request, error: &Error) {
        let path = request.uri().path();
        match path.strip_prefix(grpc::SERVICE) {
            Some(method) => {
                grpc_api(method).into_iter().for_each(|api| self.0.server.count_request(api).fail(error))
            }
            None => Target::of(request).count_refusal(&self.0, path, error.code().http_status()),
        }
    }
}

pub(crate) fn grpc_api(method: &str) -> Option<ApiKind> {
    match method {
        "ModelInfer" => Some(ApiKind::V2Grpc),
        "ModelStreamInfer" => Some(ApiKind::V2GrpcStream),
        _ => None,
    }
}

pub(crate) fn asked_for(count: &mut RequestCount<'_>, name: &str, version: &str) {
    count.asked_for(name, &VersionChoice::parse(version));
}
