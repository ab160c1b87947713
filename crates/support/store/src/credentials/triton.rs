//! Triton's credential file, which gives each prefix of a URL its own credentials.

use infermux_model::{Error, Result};
use serde_json::Value;

use super::Environment;
use crate::address::{Address, Place, join};

const VARIABLE: &str = "TRITON_CLOUD_CREDENTIAL_PATH";
/// Each field of an entry, and the variable that it stands for.
const S3_FIELDS: [(&str, &str); 4] = [
    ("key_id", "AWS_ACCESS_KEY_ID"),
    ("secret_key", "AWS_SECRET_ACCESS_KEY"),
    ("session_token", "AWS_SESSION_TOKEN"),
    ("profile", "AWS_PROFILE"),
];
const AZURE_FIELDS: [(&str, &str); 4] = [
    ("account_str", "AZURE_STORAGE_ACCOUNT"),
    ("account_key", "AZURE_STORAGE_ACCOUNT_KEY"),
    ("auth_type", "AZURE_STORAGE_AUTH_TYPE"),
    ("client_id", "AZURE_STORAGE_CLIENT_ID"),
];

/// The entry with the longest prefix of the address, and that prefix.
pub fn entry(environment: &Environment, address: &Address) -> Result<Option<(String, Value)>> {
    let Some(path) = environment.get(VARIABLE) else { return Ok(None) };
    let wrong = |cause: String| Error::invalid(format!("cannot use the file that {VARIABLE} names: {cause}"));
    let text = std::fs::read_to_string(path).map_err(|error| wrong(error.to_string()))?;
    let file: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| wrong(error.to_string()))?;
    let cloud = match address.place {
        Place::S3 { .. } => "s3",
        Place::Google { .. } => "gs",
        _ => "as",
    };
    let url = join(&address.place.to_string(), &address.key) + "/";
    let entries = file.get(cloud).and_then(Value::as_object).into_iter().flatten();
    let fitting = entries.filter(|(prefix, _)| url.starts_with(&prefix.replacen("://http://", "://", 1)));
    Ok(fitting.max_by_key(|(prefix, _)| prefix.len()).map(|(prefix, entry)| (prefix.clone(), entry.clone())))
}

/// The environment with that entry in place of its own credentials.
pub fn applied(environment: &Environment, address: &Address) -> Result<Environment> {
    let mut applied = environment.clone();
    let Some((_, entry)) = entry(environment, address)? else { return Ok(applied) };
    let mut set = |variable: &str, value: Option<&str>| {
        applied.0.remove(variable);
        applied.supply(variable, value.filter(|value| !value.is_empty()));
    };
    match address.place {
        Place::S3 { .. } => {
            S3_FIELDS.iter().for_each(|(field, variable)| set(variable, entry[field].as_str()));
            let region = entry["region"].as_str().filter(|region| !region.is_empty());
            set("AWS_DEFAULT_REGION", region.or(environment.get("AWS_DEFAULT_REGION")));
        }
        Place::Google { .. } => set("GOOGLE_APPLICATION_CREDENTIALS", entry.as_str()),
        _ => AZURE_FIELDS.iter().for_each(|(field, variable)| set(variable, entry[field].as_str())),
    }
    Ok(applied)
}
