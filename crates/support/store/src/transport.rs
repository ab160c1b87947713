//! Sits between `object_store` and the network, for what that crate does not pass on.
//!
//! It fails a whole listing for one key such as `a/../b` or `a//b`, shows the mark of a folder as
//! an empty file, hides Data Lake's folders, cannot read what Google stores compressed, and drops the
//! headers that hold checksums and a bucket's region.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING};
use http::{HeaderMap, HeaderValue};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::address::is_safe_path;
use crate::checksum::Checksum;
use crate::faults;
use crate::source::{FOLDER_MARK, MAX_PAGE_BYTES, PAGE_TIMEOUT};

const MAX_WARNINGS: usize = 100;
const DIRECTORY: &str = "<ResourceType>directory</ResourceType>";

/// Where S3 last said that the bucket is.
pub type NamedRegion = Arc<Mutex<Option<String>>>;

/// Marks an answer whose object Google stores gzip-encoded. Its own clients decode those.
#[derive(Clone)]
pub struct Gzipped;

#[derive(Debug, Default)]
pub struct Connector(pub NamedRegion);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Transport {
            http: ReqwestConnector::default().connect(options)?,
            region: self.0.clone(),
        }))
    }
}

#[derive(Debug)]
struct Transport {
    http: HttpClient,
    region: NamedRegion,
}

impl Transport {
    /// Google decodes an object unless told not to, and then gives no length, part or checksum of it.
    async fn as_stored(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_gzip =
            |headers: &HeaderMap, name: &str| headers.get(name).is_some_and(|value| value == "gzip");
        let mut response = self.http.execute(request.clone()).await?;
        if is_gzip(response.headers(), "x-goog-stored-content-encoding") {
            if !is_gzip(response.headers(), CONTENT_ENCODING.as_str()) {
                drop(response);
                request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
                response = self.http.execute(request).await?;
            }
            response.extensions_mut().insert(Gzipped);
        }
        Ok(response)
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let tags = request.uri().query().unwrap_or_default().split('&').find_map(|pair| match pair {
            "list-type=2" => Some(("Contents", "Key")),
            "comp=list" => Some(("Blob", "Name")),
            _ => None,
        });
        let (mut head, body) = self.as_stored(request).await?.into_parts();
        let region = head.headers.get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
        if let Some(region) = region.filter(|region| is_region(region) && !head.status.is_success()) {
            *self.region.lock() = Some(region.into());
        }
        if let Some(checksum) = Checksum::in_headers(&head.headers, head.status) {
            head.extensions.insert(checksum);
        }
        let Some((entry, name)) = tags.filter(|_| head.status.is_success()) else {
            return Ok(HttpResponse::from_parts(head, body));
        };
        let (mut chunks, mut page) = (body.bytes_stream(), Vec::new());
        let deadline = Instant::now() + PAGE_TIMEOUT;
        let stalled = |_| HttpError::new_boxed(HttpErrorKind::Timeout, faults::stalled().into());
        while let Some(chunk) = timeout_at(deadline, chunks.try_next()).await.map_err(stalled)?? {
            if page.len() + chunk.len() > MAX_PAGE_BYTES {
                return Err(undecodable("a page of the listing is too large"));
            }
            page.extend_from_slice(&chunk);
        }
        let page = String::from_utf8_lossy(&page);
        // A proxy's own page would otherwise read as an empty bucket, and unload every model.
        if !page.contains("<ListBucketResult") && !page.contains("<EnumerationResults") {
            return Err(undecodable("the answer is not a listing"));
        }
        Ok(HttpResponse::from_parts(head, tidy(&page, entry, name).into()))
    }
}

/// It becomes part of a host's name, and of a header.
pub fn is_region(text: &str) -> bool {
    (1..64).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

fn undecodable(cause: &str) -> HttpError {
    HttpError::new_boxed(HttpErrorKind::Decode, cause.into())
}

/// Leaves out the entries that cannot be files, and gives each folder's mark a name.
fn tidy(page: &str, entry: &str, name: &str) -> String {
    let [open, close] = [format!("<{entry}>"), format!("</{entry}>")];
    let [open_name, close_name] = [format!("<{name}>"), format!("</{name}>")];
    let mut pieces = page.split(&open);
    let mut tidied = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (fields, after) = piece.split_once(&close).unwrap_or((piece, ""));
        let escaped =
            fields.split_once(&open_name).and_then(|(_, rest)| Some(rest.split_once(&close_name)?.0));
        let key = quick_xml::escape::unescape(escaped.unwrap_or_default()).unwrap_or(Cow::Borrowed(""));
        let fields = match key.strip_suffix('/') {
            Some(folder) if is_safe_path(folder) => Some(fields.replacen(DIRECTORY, "", 1).replacen(
                &close_name,
                &format!("{FOLDER_MARK}{close_name}"),
                1,
            )),
            None if is_safe_path(&key) && fields.contains(DIRECTORY) => {
                let mark = format!("/{FOLDER_MARK}{close_name}");
                Some(fields.replacen(DIRECTORY, "", 1).replacen(&close_name, &mark, 1))
            }
            _ => is_safe_path(&key).then(|| fields.to_owned()),
        };
        match fields {
            Some(fields) => tidied.extend([&open, &fields, &close].map(String::as_str)),
            None => warn_once(escaped.unwrap_or_default()),
        }
        tidied.push_str(after);
    }
    tidied
}

fn warn_once(key: &str) {
    static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let (mut warned, key) = (WARNED.lock(), format!("{key:.300}"));
    if warned.len() < MAX_WARNINGS && warned.insert(key.clone()) {
        tracing::warn!(key, "ignoring an object whose key cannot be a file's name");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_hostile_key_costs_only_itself() {
        let page = |keys: &[&str]| {
            let entries =
                keys.iter().map(|key| format!("<Contents><Key>{key}</Key><Size>1</Size></Contents>"));
            format!("<List>{}<Next>2</Next></List>", entries.collect::<String>())
        };
        let keys = ["m/1/", "m/../x", "m/a&amp;b", "/etc/x", "m//x", "m/&#46;&#46;/x", "m/&#10;", "../", ""];
        assert_eq!(tidy(&page(&keys), "Contents", "Key"), page(&["m/1/.infermux-folder", "m/a&amp;b"]));
    }
}
