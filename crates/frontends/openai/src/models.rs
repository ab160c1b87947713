//! Chooses the model that a request is for.

use std::borrow::Cow;
use std::collections::BTreeSet;

use infermux_engine::{Code, Error, Model, ModelHandle, RequestCount, Result, TextTask, VersionChoice};
use infermux_tensor::Name;

use crate::Api;
use crate::call::{CLASSIFY, EMBED, EMBED_IDS, TOKENIZE};

const MAX_NAMES_IN_HINT: usize = 8;

impl Api {
    /// For inference, so it may be a canary.
    pub(crate) async fn choose_model(
        &self,
        name: Option<&str>,
        signature: &str,
        count: &mut RequestCount<'_>,
    ) -> Result<ModelHandle> {
        let (name, version) = self.target(name, signature)?;
        let found = self.server.resolve(&name, &version).await.inspect(|model| count.reached(model));
        found.inspect_err(|_| count.asked_for(&name, &version)).map_err(with_list_hint)
    }

    /// Unlike [`Self::choose_model`], never a canary.
    pub(crate) async fn described(&self, name: Option<&str>) -> Result<ModelHandle> {
        let (name, version) = self.target(name, TOKENIZE)?;
        self.server.resolve_unrouted(&name, &version).await.map_err(with_list_hint)
    }

    /// `name` is a model's, with `@` and a version or a label if wanted. Without one, the request goes
    /// to the only model that has `signature`.
    fn target<'a>(&self, name: Option<&'a str>, signature: &str) -> Result<(Cow<'a, str>, VersionChoice)> {
        let Some(name) = name.filter(|name| !name.is_empty()) else {
            let only = self.only_model(if signature == EMBED_IDS { EMBED } else { signature })?;
            return Ok((Cow::Owned(only.to_string()), VersionChoice::Latest));
        };
        Ok(match name.rsplit_once('@').filter(|_| !self.server.has_model(name)) {
            Some((name, version)) => (Cow::Borrowed(name), VersionChoice::parse(version)),
            None => (Cow::Borrowed(name), VersionChoice::Latest),
        })
    }

    fn only_model(&self, signature: &str) -> Result<Name> {
        let is_able = |model: &Model| model.spec().signature_named(signature).is_some();
        let reranks = |model: &Model| model.interface().text().is_some_and(|it| it.task == TextTask::Rerank);
        // A reranker can classify too, but a classifier comes first. Last, a lone model says what it does.
        let is_preferred = |model: &Model| is_able(model) && !(signature == CLASSIFY && reranks(model));
        let tests: [&dyn Fn(&Model) -> bool; 3] = [&is_preferred, &is_able, &|_| true];
        let names = self.names_passing(&tests);
        match names.first() {
            Some(only) if names.len() == 1 => Ok(only.clone()),
            Some(_) => {
                let shown: Vec<&str> = names.iter().take(MAX_NAMES_IN_HINT).map(Name::as_str).collect();
                Err(Error::invalid("the request names no model, and the server has several")
                    .with_hint(format!("give `model` in the body or the query: {}", shown.join(", "))))
            }
            None if self.server.is_ready() => Err(Error::new(Code::NotFound, "the server has no text model")
                .with_hint("serve a Hugging Face folder, as in `infermux serve hf://OWNER/NAME`")),
            None => Err(Error::new(Code::Unavailable, "no text model is ready yet")),
        }
    }

    pub(crate) fn text_model_names(&self) -> BTreeSet<Name> {
        self.names_passing(&[&|_| true])
    }

    /// The text models that pass the first of `tests` that any passes.
    ///
    /// Where models load on demand, any that is not loaded may be one. No test is applied there, since which
    /// models happen to be loaded must not decide whose vectors a client gets.
    fn names_passing(&self, tests: &[&dyn Fn(&Model) -> bool]) -> BTreeSet<Name> {
        let (texts, others): (Vec<_>, Vec<_>) =
            self.server.ready_models().into_iter().partition(|model| model.interface().takes_text());
        if self.server.loads_on_demand() {
            let names = self.server.statuses(None).into_iter().map(|status| status.name);
            return names.filter(|name| others.iter().all(|model| model.name() != name)).collect();
        }
        let names_of = |is_fit: &dyn Fn(&Model) -> bool| -> BTreeSet<Name> {
            texts.iter().filter(|model| is_fit(model)).map(|model| model.name().clone()).collect()
        };
        tests.iter().copied().map(names_of).find(|names| !names.is_empty()).unwrap_or_default()
    }
}

fn with_list_hint(error: Error) -> Error {
    match (error.code(), error.hint()) {
        (Code::NotFound, None) => error.with_hint("GET /openai/v1/models lists the text models"),
        _ => error,
    }
}
