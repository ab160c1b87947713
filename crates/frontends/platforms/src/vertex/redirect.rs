//! Triton's header, by which a POST to Vertex AI's one route reaches others. None of them changes the server,
//! since Vertex AI lets through whoever may ask for predictions.

use http::{HeaderMap, Method, Uri};
use infermux_engine::{Code, Error, Result};

const HEADER: &str = "x-vertex-ai-triton-redirect";

/// The request that is meant. `None` if there is no such header.
pub fn target(headers: &HeaderMap) -> Option<Result<(Method, Uri)>> {
    let written = headers.get(HEADER)?.to_str().unwrap_or_default();
    let uri = format!("/{}", written.trim_start_matches('/')).parse::<Uri>().map_err(|_| unknown(written));
    Some(uri.and_then(|uri| Ok((method_of(uri.path())?, uri))))
}

fn method_of(path: &str) -> Result<Method> {
    let parts: Vec<_> = path.split('/').skip(1).collect();
    match &parts[..] {
        ["v2", "models", _, "versions", _, rest @ ..] | ["v2", "models", _, rest @ ..] => match rest {
            ["infer" | "generate" | "generate_stream"] => Ok(Method::POST),
            [] | ["ready" | "config" | "stats"] => Ok(Method::GET),
            _ => Err(unknown(path)),
        },
        ["v1", "models", .., last] if last.ends_with(":predict") => Ok(Method::POST),
        ["v2", "repository", "index"] => Ok(Method::POST),
        ["metrics" | "v2"]
        | ["v2", "health", "live" | "ready"]
        | ["v2", "systemsharedmemory" | "cudasharedmemory", .., "status"] => Ok(Method::GET),
        ["v2", "repository" | "systemsharedmemory" | "cudasharedmemory", ..] => {
            Err(Error::new(Code::PermissionDenied, "a redirect cannot change the models or shared memory"))
        }
        _ => Err(unknown(path)),
    }
}

fn unknown(path: &str) -> Error {
    Error::invalid(format!("X-Vertex-Ai-Triton-Redirect cannot lead to '{path:.256}'"))
        .with_hint("give a route that infers or reads, such as v2/models/NAME/infer")
}
