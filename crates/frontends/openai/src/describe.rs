//! OpenAI's list of models, and TEI's `/info`.

use infermux_engine::{Result, TextInfo, TextTask};
use infermux_web::model_object;
use serde_json::{Map, json};

use crate::Api;
use crate::call::{text_info, to_json};

impl Api {
    pub(crate) fn list_models(&self) -> Result<Vec<u8>> {
        let models: Vec<_> = self.text_model_names().iter().map(|name| model_object(name)).collect();
        to_json(&json!({ "object": "list", "data": models }))
    }

    pub(crate) async fn describe_model(&self, name: &str) -> Result<Vec<u8>> {
        let model = self.described(Some(name)).await?;
        if model.interface().chat().is_none() {
            text_info(&model)?;
        }
        to_json(&model_object(model.name()))
    }

    pub(crate) async fn info(&self, name: Option<&str>) -> Result<Vec<u8>> {
        let model = self.described(name).await?;
        let info = text_info(&model)?;
        let labels = || info.labels.iter().enumerate();
        let classes = json!({
            "id2label": labels().map(|(id, label)| (id.to_string(), json!(label))).collect::<Map<_, _>>(),
            "label2id": labels().map(|(id, label)| (label.clone(), json!(id))).collect::<Map<_, _>>(),
        });
        let model_type = match info.task {
            TextTask::Embed => json!({ "embedding": { "pooling": info.pooling.join("+") } }),
            TextTask::Rerank => json!({ "reranker": classes }),
            TextTask::Classify => json!({ "classifier": classes }),
        };
        to_json(&json!({
            "model_id": info.hub_id.as_deref().unwrap_or(model.name()),
            "served_model_name": model.name().as_str(),
            "model_dtype": info.precision,
            "model_type": model_type,
            "max_input_length": info.max_tokens,
            "max_batch_tokens": info.batch_tokens,
            "max_client_batch_size": TextInfo::MAX_TEXTS,
            "auto_truncate": true,
            "version": env!("CARGO_PKG_VERSION"),
        }))
    }
}
