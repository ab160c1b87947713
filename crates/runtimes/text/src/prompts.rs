//! The prefixes that some models expect, such as `query: `.

use infermux_model::{Error, Result, TextSettings};

use crate::folder::Folder;
use crate::parameters::Options;

pub struct Prompts {
    /// Each name, and its prefix.
    pub all: Vec<(String, String)>,
    default: String,
}

impl Prompts {
    /// The settings' prompts replace the folder's of the same name.
    pub fn new(folder: &Folder, settings: &TextSettings) -> Result<Self> {
        let mut all = folder.prompts();
        all.retain(|(name, _)| !settings.prompts.contains_key(name));
        all.extend(settings.prompts.clone());
        let mut prompts = Self { all, default: String::new() };
        if let Some(name) = settings.default_prompt_name.as_deref().or(folder.default_prompt_name()) {
            prompts.default = prompts.named("default_prompt_name", name)?.into();
        }
        Ok(prompts)
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.all.iter().find(|(known, _)| known == name).map(|(_, prefix)| prefix.as_str())
    }

    fn named(&self, key: &str, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| {
            let names: Vec<_> = self.all.iter().map(|(name, _)| name).collect();
            Error::invalid(format!("`{key}` is '{name:.64}', and the model has no such prompt"))
                .with_hint(format!("its prompts are {names:?}; `prompts` in its settings adds more"))
        })
    }

    pub fn choose(&self, options: &Options) -> Result<&str> {
        let kind = match (&options.prompt_name, &options.input_type) {
            (Some(name), _) => return self.named("prompt_name", name),
            (None, Some(kind)) => kind.as_str(),
            (None, None) => return Ok(&self.default),
        };
        let aliases: &[&str] = match kind {
            "query" | "search_query" => &[kind, "query", "search_query"],
            "document" | "passage" | "search_document" => {
                &[kind, "document", "passage", "corpus", "search_document"]
            }
            "classification" | "clustering" => &[kind],
            _ => return self.named("input_type", kind),
        };
        // sentence-transformers saves an empty `query` and `document` with every model.
        let prefixes = aliases.iter().filter_map(|name| self.get(name));
        Ok(prefixes.min_by_key(|prefix| prefix.is_empty()).unwrap_or(&self.default))
    }
}
