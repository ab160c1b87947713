//! What the targets for the front ends share: a real core with models that echo, behind a
//! connection in memory. So an input goes the whole way, from its bytes to an encoded answer.

mod echo;

use std::convert::Infallible;
use std::io::{Cursor, Write};
use std::sync::LazyLock;

use http_body_util::BodyExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use infermux_web::{Client, FrontEnd, Incoming, Offer, Request, Response, grpc};
use tokio::runtime::{Builder, Runtime};

struct Fixture {
    runtime: Runtime,
    kserve: infermux_kserve::Api,
    tfserving: infermux_tfserving::Api,
}

static FIXTURE: LazyLock<Fixture> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let server = runtime.block_on(echo::server());
    Fixture {
        kserve: infermux_kserve::Api::new(server.clone(), Default::default()),
        tfserving: infermux_tfserving::Api::new(server, Default::default()),
        runtime,
    }
});

/// An input's first byte picks one of `choices`, counting from `a`, and the rest follows it.
pub fn choose<'a, T: Copy>(choices: &[T], input: &'a [u8]) -> Option<(T, &'a [u8])> {
    let (first, rest) = input.split_first()?;
    Some((choices[usize::from(first.wrapping_sub(b'a')) % choices.len()], rest))
}

/// Panics if the server takes the blame for the request. Each of `headers` ends with CRLF.
pub fn post(path: &str, headers: &str, body: &[&[u8]]) {
    let length: usize = body.iter().map(|part| part.len()).sum();
    let mut bytes = Vec::new();
    write!(bytes, "POST {path} HTTP/1.1\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n")
        .unwrap();
    bytes.extend(body.concat());
    let stream = TokioIo::new(tokio::io::join(Cursor::new(bytes), tokio::io::sink()));
    let connection = http1::Builder::new().half_close(true).serve_connection(stream, service_fn(answer));
    FIXTURE.runtime.block_on(connection).unwrap();
}

fn route<F: FrontEnd>(front_end: &F, request: &Request) -> Option<F::Route> {
    match grpc::is_grpc(request.headers()) {
        true => front_end.route_grpc(request.uri().path()),
        false => front_end.route(request, Offer { http: true, grpc: true, metrics: true, platform: false }),
    }
}

async fn answer(request: hyper::Request<hyper::body::Incoming>) -> Result<Response, Infallible> {
    let request = request.map(Incoming::Connection);
    let Fixture { kserve, tfserving, .. } = &*FIXTURE;
    let response = match (route(kserve, &request), route(tfserving, &request)) {
        (Some(route), _) => kserve.handle(route, request, Client::default()).await,
        (_, route) => tfserving.handle(route.unwrap(), request, Client::default()).await,
    };
    let (head, body) = response.into_parts();
    let body = body.collect().await.unwrap();
    let grpc_status = body.trailers().unwrap_or(&head.headers).get("grpc-status");
    assert!(grpc_status.is_none_or(|status| status != "13"), "INTERNAL: {head:?} {body:?}");
    assert_ne!(head.status, 500, "{body:?}");
    Ok(Response::default())
}
