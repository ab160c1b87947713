//! The routes by which SageMaker loads and evicts the models of a multi-model endpoint.

use std::path::{Component, Path, PathBuf};

use http::StatusCode;
use infermux_engine::{Code, Error, Result, Server};
use infermux_tensor::Name;
use infermux_web::{Request, Response, empty, error_response, read_body};
use serde_json::{Value, json};

/// Where SageMaker unpacks the models. Nothing else can be loaded.
const MODELS_FOLDER: &str = "/opt/ml/models";
const MAX_BODY_BYTES: usize = 64 << 10;

pub async fn load(server: &Server, request: Request) -> Result<Response> {
    let (head, body) = request.into_parts();
    let body = read_body(&head.headers, body, MAX_BODY_BYTES).await?;
    let fields: Value = serde_json::from_slice(&body).unwrap_or_default();
    let (Some(name), Some(url)) = (fields["model_name"].as_str(), fields["url"].as_str()) else {
        return Err(Error::invalid("the body must be a JSON object with the texts `model_name` and `url`"));
    };
    match server.register(name, folder(url)?).await {
        // This status has SageMaker evict other models and try again.
        Err(error) if error.code() == Code::ResourceExhausted => {
            Ok(error_response(StatusCode::INSUFFICIENT_STORAGE, &error))
        }
        loaded => loaded.map(|()| empty(StatusCode::OK)),
    }
}

fn folder(url: &str) -> Result<PathBuf> {
    let is_below = |rest: &Path| {
        rest.file_name().is_some() && rest.components().all(|part| matches!(part, Component::Normal(_)))
    };
    match Path::new(url).strip_prefix(MODELS_FOLDER).is_ok_and(is_below) {
        true => Ok(url.into()),
        false => Err(Error::invalid(format!("`url` must be a folder under {MODELS_FOLDER}"))),
    }
}

/// All on one page, so there is no `nextPageToken`.
pub async fn list(server: &Server) -> Result<Response> {
    let models: Vec<_> = server.registered().await?.iter().map(entry).collect();
    Ok(infermux_web::json(StatusCode::OK, json!({ "models": models }).to_string()))
}

pub async fn describe(server: &Server, name: &Name) -> Result<Response> {
    server.authorize_model(name)?;
    match server.registered().await?.iter().find(|(known, _)| known == name) {
        Some(model) => Ok(infermux_web::json(StatusCode::OK, entry(model).to_string())),
        None => Err(Error::new(Code::NotFound, format!("no model '{name:.256}' is loaded"))),
    }
}

pub async fn unload(server: &Server, name: &Name) -> Result<Response> {
    server.unregister(name).await.map(|()| empty(StatusCode::OK))
}

fn entry((name, folder): &(Name, PathBuf)) -> Value {
    json!({ "modelName": name.as_str(), "modelUrl": folder.to_string_lossy() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_folder_under_sagemakers_is_taken() {
        assert!(folder("/opt/ml/models/a1/model/").is_ok());
        for url in ["", "/opt/ml/models", "/opt/ml/models-2/a", "/opt/ml/models/../a", "s3://b/a", "a"] {
            assert!(folder(url).is_err(), "{url}");
        }
    }
}
