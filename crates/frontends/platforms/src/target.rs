//! Finds the model for a route that has none in its path.

use infermux_engine::{Code, Error, Result, Server, VersionChoice};
use infermux_tensor::Name;
use infermux_web::decode_path;

const MAX_LISTED: usize = 10;

/// The model that the query names, or else the only one that the caller may see.
///
/// A model that has failed or is unloaded still counts: its clients must not get another's answers.
pub fn choose(server: &Server, query: Option<&str>) -> Result<(Name, VersionChoice)> {
    let field = |key: &str| {
        let mut pairs = query?.split('&').filter_map(|pair| pair.split_once('='));
        pairs
            .find(|(name, _)| *name == key)
            .map(|(_, value)| decode_path(&value.replace('+', " ")).into_owned())
    };
    let version = VersionChoice::parse(&field("version").unwrap_or_default());
    if let Some(name) = field("model") {
        return Ok((name.into(), version));
    }
    Ok((only(server, "add ?model=NAME")?, version))
}

/// `name`, or else the only model, for a platform whose requests can name none.
pub fn or_only(server: &Server, name: Option<&Name>) -> Result<Name> {
    name.cloned().map_or_else(|| only(server, "start the server with --default-model NAME"), Ok)
}

/// Fails if [`or_only`] would not find a model among those that the server has found.
pub fn check_default_model(server: &Server, name: Option<&Name>) -> Result<()> {
    let names = server.model_names();
    match name {
        Some(name) if !names.contains(name) => {
            Err(Error::invalid(format!("the default model '{name}' is not among those to be served"))
                .with_hint(format!("choose one of: {}", listed(names))))
        }
        None if names.len() > 1 => Err(Error::invalid("there are several models, and none is the default")
            .with_hint(format!(
                "set --default-model or INFERMUX_DEFAULT_MODEL to one of: {}",
                listed(names)
            ))),
        _ => Ok(()),
    }
}

/// Whether the server is ready, and so is its default model, which others may be without.
pub fn is_ready(server: &Server, default_model: Option<&Name>) -> bool {
    let answers = |name: &Name| match server.ready_model(name, &VersionChoice::Latest) {
        Ok(model) => model.is_ready(),
        Err(_) => server.loads_on_demand(),
    };
    server.is_ready() && default_model.is_none_or(answers)
}

fn only(server: &Server, remedy: &str) -> Result<Name> {
    let names = server.model_names();
    match &names[..] {
        [] => Err(Error::new(Code::Unavailable, "the server has no model")),
        [only] => Ok(only.clone()),
        _ => {
            let message = format!("the server has {} models, and the request names none", names.len());
            Err(Error::invalid(message).with_hint(format!("{remedy}, with a name such as {}", listed(names))))
        }
    }
}

fn listed(mut names: Vec<Name>) -> String {
    names.sort_unstable();
    names.truncate(MAX_LISTED);
    names.join(", ")
}
