//! Writes a `curl` command that works when pasted into a shell.

use infermux_engine::{Model, Server, VersionState};
use infermux_ops::example_request;
use infermux_server::net::Address;
use infermux_tensor::DataType;
use serde_json::json;

/// Longer lists of values are left for the shell to write.
const MAX_SPELLED: usize = 16;
const MAX_ELEMENTS: usize = 4 << 20;

/// An inference for a model whose inputs can be made up, and otherwise a request for metadata.
pub fn command(server: &Server, address: &Address) -> Option<String> {
    let curl_to = |path: &str| match address {
        Address::Unix(socket) => {
            let url = quote(&format!("http://localhost{path}"));
            format!("curl --unix-socket {} {url}", quote(&socket.to_string_lossy()))
        }
        Address::Tcp { host, port } => {
            let host = if host == "0.0.0.0" || host == "::" { "localhost".into() } else { host.clone() };
            format!("curl {}", quote(&format!("http://{}{path}", Address::Tcp { host, port: *port })))
        }
    };
    let curl = |model: &str, action: &str| {
        curl_to(&format!("/v2/models/{}{action}", infermux_web::encode_segment(model)))
    };
    let mut models = server.ready_models();
    models.retain(|model| server.is_default(model));
    // An ensemble makes a better example than its members.
    models.sort_by_key(|model| (!model.spec().is_ensemble(), model.name().clone()));
    let mut apis =
        models.iter().filter_map(|model| model.interface().service()).flat_map(|service| &service.apis);
    let is_json = |body: &&str| body.starts_with(['{', '[']);
    if let Some((route, body)) =
        apis.find_map(|api| Some((&api.route, api.example.as_deref().filter(is_json)?)))
    {
        return Some(format!("{} -H content-type:application/json -d {}", curl_to(route), quote(body)));
    }
    if let Some(model) = models.iter().find(|model| model.interface().chat().is_some()) {
        let messages = json!([{ "role": "user", "content": "Hello" }]);
        let body = json!({ "model": model.name().as_str(), "messages": messages, "max_tokens": 64 });
        return Some(with_body(&curl_to("/v1/chat/completions"), &body.to_string()));
    }
    let mut likely = models.iter().filter(|model| !takes_encoded_bytes(model));
    let Some((model, body)) =
        likely.find_map(|model| Some((model, example_request(server, model, MAX_ELEMENTS)?)))
    else {
        let idle = server.report().into_iter().find(|status| status.state == VersionState::Idle);
        let name = models.first().map(|model| model.name().clone()).or(idle.map(|status| status.name))?;
        return Some(curl(&name, ""));
    };
    Some(with_body(&curl(model.name(), "/infer"), &body))
}

/// A TensorFlow string is most often an encoded image or example, which no made-up text is.
fn takes_encoded_bytes(model: &Model) -> bool {
    let mut inputs = model.signatures().iter().take(1).flat_map(|signature| &signature.inputs);
    model.interface().saved_model().is_some()
        && inputs.any(|it| !it.optional && it.datatype == DataType::Bytes)
}

fn with_body(curl: &str, body: &str) -> String {
    let (mut steps, mut text) = (String::new(), String::new());
    let mut pieces = body.split_inclusive(',').peekable();
    while let Some(piece) = pieces.next() {
        let count = 1 + std::iter::from_fn(|| pieces.next_if_eq(&piece)).count();
        // `yes` would take a negative number for a flag.
        if count <= MAX_SPELLED || piece.starts_with('-') {
            text += &piece.repeat(count);
        } else {
            let (before, piece) = (quote(&std::mem::take(&mut text)), quote(piece));
            steps += &format!("printf %s {before}; yes {piece} | head -n {count} | tr -d '\\n'; ");
        }
    }
    match steps.is_empty() {
        true => format!("{curl} -d {}", quote(&text)),
        false => format!("{{ {steps}printf %s {}; }} | {curl} -d @-", quote(&text)),
    }
}

fn quote(word: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "%-./:_".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
