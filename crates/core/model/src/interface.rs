//! What kind of thing a model is to its clients, beyond its tensors.

use std::sync::Arc;

use infermux_tensor::schema::{Schema, SchemaSettings};
use infermux_wire::tensorflow::Description;

use crate::service::ServiceInfo;
use crate::{ChatInfo, Error, Result, Signature, TextInfo, list_names};

/// A runtime says which, and a front end serves the kinds that it knows in their own terms. Any model
/// can also be called by its signatures.
#[derive(Debug, Clone, Default)]
pub enum Interface {
    #[default]
    Tensors,
    /// A TensorFlow graph, with its stored signatures. A frozen graph has none.
    SavedModel(Arc<Description>),
    /// An application with HTTP routes of its own. It converts numbers of any datatype itself, and its
    /// signatures without outputs take only opaque payloads.
    Service(Arc<ServiceInfo>),
    /// A model of rows. Each signature takes them as one matrix, or as a tensor for each column.
    Table(Arc<Schema>),
    /// An embedder, a reranker or a classifier of text.
    Text(Arc<TextInfo>),
    /// A language model. Its signatures without outputs take only opaque payloads.
    Chat(Arc<ChatInfo>),
}

impl Interface {
    pub fn text(&self) -> Option<&Arc<TextInfo>> {
        if let Self::Text(info) = self { Some(info) } else { None }
    }

    pub fn chat(&self) -> Option<&Arc<ChatInfo>> {
        if let Self::Chat(info) = self { Some(info) } else { None }
    }

    /// Whether OpenAI's clients can call it.
    pub fn takes_text(&self) -> bool {
        matches!(self, Self::Text(_) | Self::Chat(_))
    }

    /// `OWNER/NAME`, if it takes text and came from the Hugging Face hub.
    pub fn hub_id(&self) -> Option<&str> {
        match self {
            Self::Text(info) => info.hub_id.as_deref(),
            Self::Chat(info) => info.hub_id.as_deref(),
            _ => None,
        }
    }

    pub fn saved_model(&self) -> Option<&Description> {
        if let Self::SavedModel(description) = self { Some(description) } else { None }
    }

    pub fn service(&self) -> Option<&Arc<ServiceInfo>> {
        if let Self::Service(info) = self { Some(info) } else { None }
    }

    pub fn table(&self) -> Option<&Arc<Schema>> {
        if let Self::Table(schema) = self { Some(schema) } else { None }
    }

    /// Applies what is declared of the columns. A model of tensors becomes a table model if all of its
    /// columns are declared, and they fit its default `signature`.
    pub fn with_columns(self, settings: &SchemaSettings, signature: &Signature) -> Result<Self> {
        let schema = match (&self, settings.whole()) {
            _ if settings.is_empty() => return Ok(self),
            (Self::Table(own), _) => own.with_settings(settings),
            (Self::Tensors, Some(whole)) => whole,
            (Self::Tensors, None) => {
                let error = Error::invalid("`optional_columns` is set, but the model has no columns");
                return Err(error.with_hint("list them all in `schema`"));
            }
            _ => {
                return Err(Error::invalid("`schema` and `optional_columns` are not for this kind of model"));
            }
        };
        let schema = schema.map_err(|error| Error::invalid(error.to_string()))?;
        if self.table().is_some() || fits(&schema, signature) {
            Ok(Self::Table(Arc::new(schema)))
        } else if settings.schema.is_empty() {
            Ok(self)
        } else {
            let error = Error::invalid(format!(
                "`schema` does not fit the model's inputs, {}",
                list_names(&signature.inputs)
            ));
            Err(error.with_hint("list a column for each input, or for each value in a row of its only input"))
        }
    }
}

fn fits(schema: &Schema, signature: &Signature) -> bool {
    let width = schema.columns().len();
    let has_width = |dims: Option<&[i64]>, width: usize| match dims {
        None | Some([_, -1]) => true,
        Some([_]) => width == 1,
        Some(&[_, own]) => own as usize == width,
        Some(_) => false,
    };
    match &signature.inputs[..] {
        [matrix] => has_width(matrix.dims.as_deref(), width),
        inputs => {
            inputs.len() == width
                && inputs.iter().all(|it| {
                    schema.place_of(it.name.as_bytes()).is_some() && has_width(it.dims.as_deref(), 1)
                })
        }
    }
}
