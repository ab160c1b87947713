//! One commit of a model on the Hugging Face hub, shown as a folder whose version 1 has only the files that
//! serving it takes: its ONNX file and those of a text model, or those of a language model.

mod client;
mod gguf;

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use http::header::LINK;
use infermux_model::{Code, Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, OnceCell};
use tokio::time::{Instant, timeout_at};
use url::Url;

use self::client::{Client, NETWORK_ADVICE, network};
use crate::address::is_safe_path;
use crate::checksum::{Checksum, Kind};
use crate::credentials::Environment;
use crate::faults;
use crate::source::{Answer, Item, Items, MAX_OBJECTS, MAX_PAGE_BYTES, PAGE_TIMEOUT, READ_TIMEOUT, Source};

const USUAL_FILES: [&str; 2] = ["onnx/model.onnx", "model.onnx"];
const MAX_PAGES: usize = 250;
const CONFIG_FILE: &str = "config.json";
const MAX_CONFIG_BYTES: u64 = 16 << 20;
const TRIES: u32 = 3;

/// Chooses the files that a model needs, or says why it is no text model. It is given
/// `config.json`, every path, whether there is an ONNX file, and whether the URL names that file.
pub type ChooseFiles = fn(&[u8], &[&str], bool, bool) -> Result<HubFiles>;

pub enum HubFiles {
    BesideGraph(Vec<String>),
    WithoutGraph(Vec<String>),
}

pub struct Hub {
    choose_files: ChooseFiles,
    client: Client,
    endpoint: Url,
    is_offline: bool,
    read_timeout: Duration,
    repository: String,
    revision: String,
    commit: OnceCell<Commit>,
    config: OnceCell<Vec<u8>>,
}

struct Commit {
    id: String,
    files: Items,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
struct Entry {
    r#type: String,
    path: String,
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
}

impl Hub {
    pub fn new(
        repository: &str,
        revision: &str,
        environment: &Environment,
        choose_files: ChooseFiles,
    ) -> Result<Self> {
        let endpoint = environment.endpoint(&["HF_ENDPOINT"], "https")?;
        let endpoint = Url::parse(endpoint.as_deref().unwrap_or("https://huggingface.co"));
        let patience = environment.get("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
        let read_timeout = patience.map_or(READ_TIMEOUT, |seconds: u32| Duration::from_secs(seconds.into()));
        Ok(Self {
            choose_files,
            client: Client::new(environment, read_timeout)?,
            endpoint: endpoint.map_err(|error| Error::invalid(format!("HF_ENDPOINT: {error}")))?,
            is_offline: is_offline(environment),
            read_timeout,
            repository: repository.into(),
            revision: revision.into(),
            commit: OnceCell::new(),
            config: OnceCell::new(),
        })
    }

    fn url<'a>(&'a self, before: &[&'a str], after: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.endpoint.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(before).extend(self.repository.split('/')).extend(after);
        }
        url
    }

    /// One page of the hub's API, and where the next is.
    async fn page<T: DeserializeOwned>(&self, url: Url) -> Result<(T, Option<Url>)> {
        let mut tries = 0;
        let mut response = loop {
            tries += 1;
            match self.client.get(&url, None).await {
                Err(error) if error.code() == Code::Unavailable && tries < TRIES => {
                    tokio::time::sleep(Duration::from_millis(200) * tries).await
                }
                sent => break sent?,
            }
        };
        let links = response.headers().get(LINK).and_then(|links| links.to_str().ok()).unwrap_or_default();
        let next = links.split(',').find(|link| link.contains("rel=\"next\""));
        // Only the query is taken, so the token goes nowhere else, and a mirror stays in use.
        let next =
            next.and_then(|link| url.join(&format!("?{}", link.split_once('?')?.1.split_once('>')?.0)).ok());
        let mut body = Vec::new();
        let deadline = Instant::now() + PAGE_TIMEOUT;
        while body.len() <= MAX_PAGE_BYTES
            && let Some(chunk) = timeout_at(deadline, response.chunk())
                .await
                .map_err(|_| faults::stalled())?
                .map_err(network)?
        {
            body.extend_from_slice(&chunk);
        }
        let strange =
            |_| Error::new(Code::Unavailable, "the answer is not a hub's").with_hint(NETWORK_ADVICE);
        Ok((serde_json::from_slice(&body).map_err(strange)?, next))
    }

    async fn read_config(&self, item: &Item) -> Result<Vec<u8>> {
        let read = async {
            let (mut body, mut bytes) = (self.get(&item.key, None).await?.body, Vec::new());
            while bytes.len() as u64 <= MAX_CONFIG_BYTES
                && let Some(chunk) = body.try_next().await?
            {
                bytes.extend_from_slice(&chunk);
            }
            Ok(bytes)
        };
        timeout_at(Instant::now() + PAGE_TIMEOUT, read).await.map_err(|_| faults::stalled())?
    }

    /// The revision is resolved once, so that all files come from one commit.
    async fn commit(&self, progress: Option<&Notify>) -> Result<&Commit> {
        if self.is_offline {
            return Err(Error::new(Code::Unavailable, "HF_HUB_OFFLINE is set, and the model is not in the cache")
                .with_hint("run `infermux check` on this URL once without that variable, with the same --store-cache-dir"));
        }
        let resolve = async || {
            let api = |kind, revision| self.url(&["api", "models"], [kind, revision]);
            let (Revision { sha }, _) = self.page(api("revision", &self.revision)).await?;
            let mut tree = self.url(&["api", "models"], ["tree", &sha]);
            tree.set_query(Some("recursive=true"));
            let (mut next, mut files) = (Some(tree), Items::new());
            for _ in 0..MAX_PAGES {
                let Some(url) = next else { break };
                progress.inspect(|progress| progress.notify_waiters());
                let entries: Vec<Entry>;
                (entries, next) = self.page(url).await?;
                let plain = entries.into_iter().filter(|it| it.r#type == "file" && is_safe_path(&it.path));
                files.extend(plain.map(|entry| (entry.path.clone(), entry.into())));
                if files.len() > MAX_OBJECTS {
                    break;
                }
            }
            if next.is_some() || files.len() > MAX_OBJECTS {
                let message = format!("its listing has more than {MAX_OBJECTS} files or {MAX_PAGES} pages");
                return Err(Error::invalid(message).with_hint("download the model's files, and serve those"));
            }
            tracing::info!(repository = self.repository, revision = self.revision, commit = sha, "resolved");
            Ok(Commit { id: sha, files })
        };
        self.commit.get_or_try_init(resolve).await
    }
}

impl From<Entry> for Item {
    fn from(entry: Entry) -> Self {
        let checksum = match &entry.lfs {
            Some(large) => Checksum::new(Kind::Sha256, &large.oid),
            None => Checksum::new(Kind::GitBlob, &entry.oid),
        };
        Self { key: entry.path, bytes: entry.size, etag: Some(entry.oid), checksum, ..Self::default() }
    }
}

#[async_trait]
impl Source for Hub {
    async fn list(&self, key: &str, _: bool, progress: &Notify) -> Result<Items> {
        let files = &self.commit(Some(progress)).await?.files;
        if gguf::is_meant(files, key) {
            return gguf::choose(files, key);
        }
        let graph = choose(files, key);
        let as_version = |path: &String| Some((format!("1/{path}"), files.get(path)?.clone()));
        let mut others = Vec::new();
        if let Some(config) = files.get(CONFIG_FILE).filter(|_| graph.is_ok() || key.is_empty()) {
            let config = self.config.get_or_try_init(|| self.read_config(config)).await?;
            let paths: Vec<_> = files.keys().map(String::as_str).collect();
            match (self.choose_files)(config, &paths, graph.is_ok(), !key.is_empty()) {
                Ok(HubFiles::BesideGraph(chosen)) => others = chosen,
                Ok(HubFiles::WithoutGraph(chosen)) => {
                    return Ok(chosen.iter().filter_map(as_version).collect());
                }
                Err(error) if !paths.iter().any(|path| is_graph(path)) => return Err(error),
                Err(_) => {}
            }
        }
        let mut items: Items = others.iter().filter_map(as_version).collect();
        match graph {
            Ok(item) => {
                let name = item.key.rsplit('/').next().unwrap_or_default();
                items.insert(format!("1/{name}"), Item { is_lone: true, ..item.clone() });
            }
            Err(error) if items.is_empty() => return Err(error),
            Err(_) => {}
        }
        Ok(items)
    }

    async fn head(&self, key: &str) -> Result<Option<Item>> {
        Ok(self.commit(None).await?.files.get(key).cloned())
    }

    async fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Answer> {
        let commit = self.commit(None).await?;
        let url = self.url(&[], ["resolve", &commit.id].into_iter().chain(key.split('/')));
        let body = self.client.get(&url, range.as_ref()).await?.bytes_stream().map_err(network).boxed();
        Ok(Answer { etag: None, checksum: None, is_gzipped: false, body })
    }

    fn read_timeout(&self) -> Duration {
        self.read_timeout
    }
}

fn is_graph(path: &str) -> bool {
    path.to_ascii_lowercase().ends_with(".onnx")
}

/// `key` is a file, a folder, or empty.
fn choose<'a>(files: &'a Items, key: &str) -> Result<&'a Item> {
    let graphs: Vec<_> = files.values().filter(|item| is_graph(&item.key)).collect();
    let prefix = if key.is_empty() { String::new() } else { format!("{key}/") };
    let mut inside = graphs.iter().filter(|item| item.key.starts_with(&prefix));
    let only = inside.next().filter(|_| inside.next().is_none());
    let named = graphs.iter().find(|item| item.key == key);
    let usual = USUAL_FILES.iter().find_map(|usual| files.get(&format!("{prefix}{usual}")));
    named.copied().or(usual).or(only.copied()).ok_or_else(|| {
        if graphs.is_empty() {
            return Error::new(Code::NotFound, "the model has no ONNX file")
                .with_hint("choose a copy that has one, or export it with `optimum-cli export onnx`");
        }
        let names: Vec<_> = graphs.iter().take(12).map(|item| &*item.key).collect();
        Error::new(Code::NotFound, "that names no single ONNX file")
            .with_hint(format!("put one of these after the model's name: {}", names.join(", ")))
    })
}

/// By the rule of the hub's own tools.
pub fn is_offline(environment: &Environment) -> bool {
    let value = environment.first(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]).unwrap_or_default();
    ["1", "on", "yes", "true"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_named_file_or_the_usual_one_or_the_only_one() {
        let chosen = |paths: &[&str], key| {
            let item = |path: &&str| (path.to_string(), Item { key: path.to_string(), ..Item::default() });
            choose(&paths.iter().map(item).collect(), key).map(|item| item.key.clone()).ok()
        };
        let many = ["README.md", "onnx/model.onnx", "onnx/q.onnx", "text/encoder.onnx"];
        assert_eq!(chosen(&many, "").unwrap(), "onnx/model.onnx");
        assert_eq!(chosen(&many, "onnx/q.onnx").unwrap(), "onnx/q.onnx");
        assert_eq!(chosen(&many, "text").unwrap(), "text/encoder.onnx");
        assert_eq!([chosen(&many[2..], ""), chosen(&many, "README.md"), chosen(&[], "")], [None, None, None]);
    }
}
