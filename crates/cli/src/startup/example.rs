//! Writes a `curl` command that works when pasted into a shell.

use infermux_core::{Model, Server, VersionState};
use infermux_ops::ServiceDescription;
use infermux_tensor::DataType;
use infermux_wire::inference::model_config::SchedulingChoice;
use serde_json::json;

use crate::net::Address;

/// Longer lists of values are left for the shell to write.
const MAX_SPELLED: usize = 16;
const MAX_ELEMENTS: usize = 4 << 20;

enum Piece {
    Text(String),
    Repeat(&'static str, usize),
}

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
    // The latest version of each answers, and a pipeline says more than its parts.
    models.reverse();
    models.dedup_by(|a, b| a.name() == b.name());
    models.sort_by_key(|model| (model.platform() != "ensemble", model.name().clone()));
    let mut apis =
        models.iter().filter_map(|model| ServiceDescription::of(model)).flat_map(|service| service.apis);
    let is_json = |body: &&str| body.starts_with(['{', '[']);
    if let Some((route, body)) = apis.find_map(|api| Some((api.route, api.example.filter(is_json)?))) {
        return Some(format!("{} -H content-type:application/json -d {}", curl_to(route), quote(body)));
    }
    let Some((model, body)) = models.iter().find_map(|model| Some((model, body(model)?))) else {
        let idle = server.report().into_iter().find(|status| status.state == VersionState::Idle);
        let name = models.first().map(|model| model.name().clone()).or(idle.map(|status| status.name))?;
        return Some(curl(&name, ""));
    };
    let curl = curl(model.name(), "/infer");
    if let [Piece::Text(text)] = body.as_slice() {
        return Some(format!("{curl} -d {}", quote(text)));
    }
    let steps = body.iter().map(|piece| match piece {
        Piece::Text(text) => format!("printf %s {}; ", quote(text)),
        Piece::Repeat(value, count) => format!("yes {} | head -n {count} | paste -sd, -; ", quote(value)),
    });
    Some(format!("{{ {}}} | {curl} -d @-", steps.collect::<String>()))
}

fn body(model: &Model) -> Option<Vec<Piece>> {
    let signature = model.signatures().first()?;
    let is_sequence = matches!(model.config().scheduling_choice, Some(SchedulingChoice::SequenceBatching(_)));
    let inputs: Vec<_> = signature.inputs.iter().filter(|input| !input.optional).collect();
    // A TensorFlow string is most often an encoded image or example, which no made-up text is.
    let takes_bytes = inputs.iter().any(|input| input.datatype == DataType::Bytes);
    let backend = model.config().backend.as_str();
    if signature.streams || is_sequence || inputs.is_empty() || (takes_bytes && backend == "tensorflow") {
        return None;
    }
    let (mut pieces, mut text) = (Vec::new(), String::from(r#"{"inputs":["#));
    for (index, input) in inputs.into_iter().enumerate() {
        let shape = input.example_shape()?;
        let count = shape.iter().try_fold(1usize, |count, &length| count.checked_mul(length));
        let count = count.filter(|count| *count <= MAX_ELEMENTS)?;
        let value = match input.datatype {
            DataType::Bool => "true",
            DataType::Bytes => r#""hello""#,
            _ => "1",
        };
        let (comma, name, shape) = (if index > 0 { "," } else { "" }, json!(&*input.name), json!(shape));
        text +=
            &format!(r#"{comma}{{"name":{name},"datatype":"{}","shape":{shape},"data":["#, input.datatype);
        if count <= MAX_SPELLED {
            text += &vec![value; count].join(",");
        } else {
            pieces.extend([Piece::Text(std::mem::take(&mut text)), Piece::Repeat(value, count)]);
        }
        text += "]}";
    }
    pieces.push(Piece::Text(text + "]}"));
    Some(pieces)
}

fn quote(word: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "%-./:_".contains(character);
    if word.chars().all(is_plain) { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
