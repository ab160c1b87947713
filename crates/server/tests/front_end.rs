//! A toy API, written against the traits alone, serves a toy runtime's model through a real listener.
#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

use std::sync::Arc;

use http::StatusCode;
use infermux_engine::access::{Key, KeyFile, Keys, Operation};
use infermux_engine::{Error, Result, Server, VersionChoice};
use infermux_server::Router;
use infermux_server::guard::Guard;
use infermux_server::net::{Address, Listener, Network, Ports, Role};
use infermux_telemetry::Telemetry;
use infermux_web::{Access, Client, FrontEnd, Offer, Request, Response, http_status, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// `GET /toy/MODEL/NUMBER` runs the model on that number.
struct ToyApi(Server);

impl FrontEnd for ToyApi {
    type Route = (String, f32);

    fn route(&self, request: &Request, _: Offer) -> Option<Self::Route> {
        let (model, number) = request.uri().path().strip_prefix("/toy/")?.split_once('/')?;
        Some((model.into(), number.parse().ok()?))
    }

    fn access<'a>(&self, _: &'a Self::Route, _: &Request) -> Access<'a> {
        Operation::Infer.into()
    }

    fn seen_by(&self, key: &Key) -> Self {
        Self(self.0.seen_by(key))
    }

    async fn handle(&self, route: Self::Route, _: Request, _: Client) -> Response {
        match self.run(&route.0, route.1).await {
            Ok(values) => json(StatusCode::OK, format!("{values:?}")),
            Err(error) => self.render_error(&route, &error),
        }
    }

    fn render_error(&self, _: &Self::Route, error: &Error) -> Response {
        json(http_status(error.code()), format!("toy: {:?}", error.code()))
    }
}

impl ToyApi {
    async fn run(&self, model: &str, number: f32) -> Result<Vec<f32>> {
        let model = self.0.resolve(model, &VersionChoice::Latest).await?;
        infermux_toy::values(self.0.infer(&model, infermux_toy::request(&[number]))).await
    }
}

/// Answers with its name. It has these paths, and as its fallback those under this prefix.
#[derive(Clone)]
struct Named(&'static str, &'static [&'static str], &'static str);

impl FrontEnd for Named {
    type Route = ();

    fn route(&self, request: &Request, _: Offer) -> Option<()> {
        self.1.contains(&request.uri().path()).then_some(())
    }

    fn fallback(&self, request: &Request) -> Option<()> {
        request.uri().path().starts_with(self.2).then_some(())
    }

    fn access<'a>(&self, _: &'a (), _: &Request) -> Access<'a> {
        Operation::Health.into()
    }

    fn seen_by(&self, _: &Key) -> Self {
        self.clone()
    }

    async fn handle(&self, _: (), _: Request, _: Client) -> Response {
        json(StatusCode::OK, self.0)
    }
}

fn listen(router: Router, role: Role) -> Ports {
    let listeners = [role, Role::Grpc].map(|role| Listener::tcp(role, "127.0.0.1", 0)).into();
    let mut ports = Ports::bind(Network { listeners, ..Network::default() }).unwrap();
    ports.open(Box::leak(Box::new(router))).unwrap();
    ports
}

/// The status and the body. Each of `headers` ends with CRLF.
async fn get(ports: &Ports, path: &str, headers: &str) -> String {
    let address: &Address = &ports.listeners()[0].address;
    let mut stream = TcpStream::connect(address.to_string()).await.unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nconnection: close\r\n{headers}\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    format!("{} {}", &answer[9..12], answer.split_once("\r\n\r\n").unwrap().1)
}

const MODELS: [(&str, &str); 2] = [("double/1/model.scale", "2"), ("triple/1/model.scale", "3")];

#[tokio::test]
async fn a_toy_front_end_serves_a_toy_runtime() {
    let served = infermux_toy::serve(MODELS).await;
    let router = Router::new(Guard::default(), Telemetry::default()).with(ToyApi(served.server.clone()));
    let ports = listen(router, Role::Http);
    assert_eq!(get(&ports, "/toy/double/21", "").await, "200 [42.0]");
    assert_eq!(get(&ports, "/toy/absent/1", "").await, "404 toy: NotFound");
    assert_eq!(get(&ports, "/other", "").await, r#"404 {"error":"Not Found"}"#);
    assert_eq!(
        get(&ports, "/toy/double/1", "origin: https://site.test\r\n").await,
        "403 toy: PermissionDenied"
    );
}

#[tokio::test]
async fn keys_guard_a_front_end_that_checks_nothing() {
    let file = "[keys.a]\nsecret = 'double-0123456789'\nscopes = ['infer']\nmodels = ['double']\n\
                [keys.b]\nsecret = 'reader-0123456789'\nscopes = ['read']";
    let (served, keys, mut guard) = (infermux_toy::serve(MODELS).await, Keys::default(), Guard::default());
    keys.replace(KeyFile::parse(file.as_bytes()).unwrap());
    guard.keys = Some(Arc::new(keys));
    let router = Router::new(guard, Telemetry::default()).with(Named("open", &["/a"], "/a"));
    let ports = listen(router.with(ToyApi(served.server.clone())), Role::Http);
    let (double, reader) = ("x-api-key: double-0123456789\r\n", "x-api-key: reader-0123456789\r\n");
    assert_eq!(get(&ports, "/toy/double/2", double).await, "200 [4.0]");
    assert_eq!(get(&ports, "/toy/triple/2", double).await, "403 toy: PermissionDenied");
    assert_eq!(get(&ports, "/toy/double/2", reader).await, "403 toy: PermissionDenied");
    assert_eq!(get(&ports, "/toy/double/2", "").await, "401 toy: Unauthenticated");
    assert_eq!(get(&ports, "/a", "").await, "200 open");
}

fn overlapping() -> Router {
    Router::new(Guard::default(), Telemetry::default())
        .with(Named("first", &["/v2/both"], "/v2/"))
        .with(Named("second", &["/v2/both", "/v2/own"], "/"))
}

#[tokio::test]
async fn the_first_route_wins_and_any_route_wins_over_a_fallback() {
    let ports = listen(overlapping(), Role::Http);
    for (path, name) in [("/v2/both", "first"), ("/v2/own", "second"), ("/v2/x", "first"), ("/x", "second")] {
        assert_eq!(get(&ports, path, "").await, format!("200 {name}"), "{path}");
    }
}

#[tokio::test]
async fn the_metrics_port_serves_no_api_that_has_not_asked_for_it() {
    let ports = listen(overlapping(), Role::Metrics);
    for path in ["/v2/both", "/x"] {
        assert!(get(&ports, path, "").await.starts_with("404"), "{path}");
    }
}
