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
    let mut names = server.model_names();
    match &names[..] {
        [] => Err(Error::new(Code::Unavailable, "the server has no model")),
        [only] => Ok((only.clone(), version)),
        _ => {
            let message = format!("the server has {} models, and the request names none", names.len());
            names.sort_unstable();
            names.truncate(MAX_LISTED);
            Err(Error::invalid(message)
                .with_hint(format!("add ?model=NAME, with a name such as {}", names.join(", "))))
        }
    }
}
