//! The paths of the text APIs.

use http::Method;
use infermux_engine::{ApiKind, ChatInfo, Result};

use crate::call::Call;
use crate::fields::Fields;
use crate::{classify, embed, rerank, tokenize};

pub struct Route {
    pub(crate) dialect: Dialect,
    pub(crate) action: Action,
}

/// Whose conventions an error follows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    OpenAi,
    /// Jina's and vLLM's rerank routes follow it too.
    Cohere,
    Tei,
}

pub enum Action {
    /// Inference, with the function that reads the body.
    Run(fn(&Fields<'_>) -> Result<Call>),
    /// Holds the name of a language model's signature.
    Generate(&'static str),
    ListModels,
    DescribeModel(String),
    Info,
    Health,
    /// Holds the method that the path takes.
    WrongMethod(&'static str),
}

impl Route {
    pub(crate) fn parse(method: &Method, path: &str) -> Option<Self> {
        let (dialect, action) = match path {
            "/v1/embeddings" | "/openai/v1/embeddings" => (Dialect::OpenAi, Action::Run(embed::openai)),
            "/v1/chat/completions" | "/openai/v1/chat/completions" => {
                (Dialect::OpenAi, Action::Generate(ChatInfo::CHAT))
            }
            "/v1/completions" | "/openai/v1/completions" => {
                (Dialect::OpenAi, Action::Generate(ChatInfo::COMPLETIONS))
            }
            "/v1/models" | "/openai/v1/models" => (Dialect::OpenAi, Action::ListModels),
            "/v1/rerank" | "/v2/rerank" | "/openai/v1/rerank" => {
                (Dialect::Cohere, Action::Run(rerank::cohere))
            }
            "/rerank" => (Dialect::Tei, Action::Run(rerank::either)),
            "/embed" => (Dialect::Tei, Action::Run(embed::tei)),
            "/similarity" => (Dialect::Tei, Action::Run(embed::similarity)),
            "/predict" => (Dialect::Tei, Action::Run(classify::tei)),
            "/tokenize" => (Dialect::Tei, Action::Run(tokenize::tei)),
            "/info" => (Dialect::Tei, Action::Info),
            "/health" | "/health/ready" => (Dialect::Tei, Action::Health),
            "/" if method == Method::POST => (Dialect::Tei, Action::Run(default_task)),
            _ => {
                let name = infermux_web::decode_path(path.strip_prefix("/openai/v1/models/")?);
                (Dialect::OpenAi, Action::DescribeModel(name.into_owned()))
            }
        };
        let action = match (&action, method) {
            (Action::Run(_) | Action::Generate(_), &Method::POST) => action,
            (Action::Run(_) | Action::Generate(_), _) => Action::WrongMethod("POST"),
            (_, &Method::GET | &Method::HEAD) => action,
            _ => Action::WrongMethod("GET"),
        };
        Some(Self { dialect, action })
    }
}

/// `huggingface_hub` posts every task to the address that it was given, so the body tells them apart.
fn default_task(fields: &Fields<'_>) -> Result<Call> {
    if fields.has("query") {
        rerank::either(fields)
    } else if fields.opening("inputs").starts_with('{') {
        embed::similarity(fields)
    } else if fields.has("parameters") {
        classify::tei(fields)
    } else {
        embed::tei(fields)
    }
}

impl Dialect {
    pub fn api_kind(self) -> ApiKind {
        match self {
            Self::OpenAi => ApiKind("openai"),
            Self::Cohere => ApiKind("cohere"),
            Self::Tei => ApiKind("tei"),
        }
    }
}
