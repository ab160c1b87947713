//! What a service's worker says of its APIs: `infermux._service.worker` writes this.

use std::collections::BTreeMap;

use infermux_engine::Model;
use serde::Deserialize;
use serde_json::Value;

use super::sample::Sample;

#[derive(Deserialize)]
pub struct Service<'a> {
    #[serde(borrow)]
    pub apis: Vec<Api<'a>>,
    /// The text of its `/docs.json`.
    pub openapi: &'a str,
}

#[derive(Deserialize)]
pub struct Api<'a> {
    pub name: &'a str,
    pub route: &'a str,
    /// JSON text: the value of a body that the API's types accept.
    #[serde(borrow)]
    pub example: Option<&'a str>,
    /// The same call, by input.
    #[serde(default)]
    tensors: BTreeMap<String, Sample>,
}

impl<'a> Service<'a> {
    pub fn of(model: &'a Model) -> Option<Self> {
        Self::deserialize(model.description::<Value>()?.get("service")?).ok()
    }

    pub(super) fn sample(&self, api: &str, input: &str) -> Option<Sample> {
        self.apis.iter().find(|it| it.name == api)?.tensors.get(input).cloned()
    }
}
