//! A loaded text model: its tokenizer, its backend, and what clients are told of it.

use infermux_model::{Error, ModelSource, Result, TextInfo, TextTask};

use crate::backend::Backend;
use crate::folder::{Folder, Kind};
use crate::kernels::Activation;
use crate::prompts::Prompts;
use crate::tokenizer::Tokenizer;

/// Dense layers gain nothing from more tokens than this, and a query may have to wait for them.
const BATCH_TOKENS: usize = 256;
const GPU_BATCH_TOKENS: usize = 16_384;

pub struct TextModel {
    pub info: TextInfo,
    pub tokenizer: Tokenizer,
    pub prompts: Prompts,
    pub backend: Box<dyn Backend>,
    /// Token ids must be below this.
    pub vocabulary: usize,
    pub normalizes: bool,
    pub score_activation: Activation,
    pub is_multi_label: bool,
    pub is_regression: bool,
}

impl TextModel {
    /// The tokenizer loads on another thread while `backend` does on this one.
    pub fn load(
        source: &ModelSource,
        folder: &Folder,
        is_on_gpu: bool,
        backend: impl FnOnce() -> Result<Box<dyn Backend>>,
    ) -> Result<Self> {
        let settings = &source.options.text;
        let (tokenizer, backend) = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, || Tokenizer::load(folder));
            let thread = thread
                .map_err(|cause| Error::internal(format!("cannot start a thread: {cause}")).transient())?;
            let backend = backend();
            let tokenizer =
                thread.join().map_err(|_| Error::invalid("its tokenizer crashed as it loaded"))?;
            Ok::<_, Error>((tokenizer?, backend?))
        })?;
        let (width, head) = (backend.width(), backend.head());
        let task = match folder.kind {
            Kind::Embedder => TextTask::Embed,
            _ if width == 1 => TextTask::Rerank,
            _ => TextTask::Classify,
        };
        let max_tokens = settings.max_tokens.map_or_else(|| folder.max_tokens(), Into::into);
        let (least, most) = (tokenizer.special_count(task != TextTask::Embed) + 1, folder.positions());
        if max_tokens < least || most.is_some_and(|most| max_tokens > most) {
            let range = most.map_or(format!("at least {least}"), |most| format!("from {least} to {most}"));
            return Err(Error::invalid(format!("its limit is {max_tokens} tokens, and must be {range}"))
                .with_hint("change `max_tokens` in its settings"));
        }
        let (prompts, embedding) =
            (Prompts::new(folder, settings)?, head.filter(|_| task == TextTask::Embed));
        if settings.accept_token_ids && embedding.is_none() {
            return Err(Error::invalid("`accept_token_ids` is only for embedders").with_hint("remove it"));
        }
        let info = TextInfo {
            task,
            hub_id: source.hub_id.clone(),
            precision: if settings.is_int8() { "int8" } else { "float32" },
            max_tokens,
            dimensions: embedding.map_or(0, |_| folder.kept_dimensions().unwrap_or(width).min(width)),
            pooling: embedding.map(|head| head.pooling.names()).unwrap_or_default(),
            labels: if embedding.is_some() { Vec::new() } else { folder.labels(width) },
            prompts: prompts.all.clone(),
            accepts_token_ids: settings.accept_token_ids,
            batch_tokens: settings
                .batch_tokens
                .map_or(if is_on_gpu { GPU_BATCH_TOKENS } else { BATCH_TOKENS }, Into::into),
        };
        Ok(Self {
            vocabulary: backend.vocabulary().unwrap_or_else(|| tokenizer.vocabulary()),
            normalizes: embedding.is_some_and(|head| head.normalizes),
            score_activation: if task == TextTask::Rerank {
                folder.score_activation()?
            } else {
                Activation::Identity
            },
            is_multi_label: folder.is_multi_label(),
            is_regression: folder.is_regression(),
            info,
            tokenizer,
            prompts,
            backend,
        })
    }
}
