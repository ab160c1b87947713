//! Removes paths, tracebacks and secrets from errors that clients will see.
//!
//! Runtimes and users' code word their errors as they like. Each passes through here on its way to
//! a client: a request's in the responder, and a load's as it becomes a status.

use std::ffi::OsString;
use std::sync::LazyLock;

use crate::Error;

/// In the heading of Python's tracebacks, TorchScript's and TensorFlow's.
const TRACEBACK: &str = "(most recent call last)";
const SECRET_WORDS: [&str; 7] = ["SECRET", "TOKEN", "PASSWORD", "PASSWD", "KEY", "CREDENTIAL", "CREDENTIALS"];
/// Shorter values, such as `true`, are settings.
const SHORTEST_SECRET: usize = 8;

/// The folders at the top of the file system. They tell a path from an ONNX node's `/layer/Add`.
static ROOTS: LazyLock<Vec<OsString>> = LazyLock::new(|| {
    std::fs::read_dir("/").into_iter().flatten().flatten().map(|entry| entry.file_name()).collect()
});

/// The values of the variables that are named like secrets.
static SECRETS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let is_secret =
        |name: &OsString| name.to_string_lossy().split('_').any(|word| SECRET_WORDS.contains(&word));
    let values = std::env::vars_os().filter(|(name, _)| is_secret(name));
    values
        .filter_map(|(_, value)| value.into_string().ok())
        .filter(|it| it.len() >= SHORTEST_SECRET)
        .collect()
});

/// Reads the file system's roots now, since that would fail while file descriptors are short.
pub fn prepare_redaction() {
    LazyLock::force(&ROOTS);
}

impl Error {
    /// As a client may see it.
    #[must_use]
    pub fn redacted(&self) -> Self {
        let error = self.clone().with_message(redact(self.message(), &SECRETS));
        error.with_any_hint(self.hint().map(|hint| redact(hint, &SECRETS)))
    }

    pub fn has_traceback(&self) -> bool {
        self.message().contains(TRACEBACK)
    }
}

fn redact(text: &str, secrets: &[String]) -> String {
    let mut text = without_traceback(text);
    for secret in secrets {
        if text.contains(secret) {
            text = text.replace(secret, "***");
        }
    }
    if text.contains('/') { without_locations(&text) } else { text }
}

/// Keeps what comes before the first heading, and the last line, which names the error.
fn without_traceback(text: &str) -> String {
    let Some((before, after)) = text.split_once(TRACEBACK) else { return text.to_owned() };
    let before = before.rsplit_once("Traceback").map_or(before, |(before, _)| before);
    let last = after.lines().skip(1).map(str::trim).filter(|line| line.contains(char::is_alphabetic)).last();
    format!("{} {}", before.trim_end(), last.unwrap_or("the server's log has the traceback"))
        .trim()
        .to_owned()
}

fn without_locations(mut rest: &str) -> String {
    let ends_word = |c: char| c.is_whitespace() || "'\"`()[]{}<>=,;|".contains(c);
    let mut out = String::with_capacity(rest.len());
    while let Some(first) = rest.chars().next() {
        if ends_word(first) {
            out.push(first);
            rest = &rest[first.len_utf8()..];
            continue;
        }
        let quote = out.chars().next_back().filter(|c| "'\"`".contains(*c) && is_path(rest));
        let mut end = rest.find(ends_word).unwrap_or(rest.len());
        if rest[..end].contains("://") {
            end = rest.find(|c| ends_word(c) && !"=,;".contains(c)).unwrap_or(rest.len());
        }
        // A path in quotes may hold spaces.
        let (word, after) = rest.split_at(quote.and_then(|quote| rest.find(quote)).unwrap_or(end));
        push_word(&mut out, word);
        rest = after;
    }
    out
}

fn push_word(out: &mut String, word: &str) {
    let last_part =
        |path: &'_ str| path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned();
    if let Some((scheme, address)) = word.split_once("://") {
        let address = address.split(['?', '#']).next().unwrap_or_default();
        let address = address.rsplit_once('@').map_or(address, |(_, place)| place);
        match !scheme.starts_with("http") && !address.is_empty() {
            true => out.push_str(&last_part(address)),
            false => out.extend([scheme, "://", address]),
        }
        return;
    }
    // As in `cannot open:/srv/x`, or a search path.
    for part in word.split_inclusive(':') {
        if is_path(part) { out.push_str(&last_part(part)) } else { out.push_str(part) }
    }
}

fn is_path(text: &str) -> bool {
    let top = text.strip_prefix('/').and_then(|rest| rest.trim_start_matches('/').split('/').next());
    top.is_some_and(|top| ROOTS.iter().any(|root| root == top))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(text: &str) -> String {
        redact(text, &["hunter2hunter2".to_owned()])
    }

    #[test]
    fn paths_are_cut_and_node_names_are_not() {
        let text = "/tmp/repo/m/config.pbtxt:3:1: node /encoder/Add in '/usr/my lib/x.so' failed";
        assert_eq!(told(text), "config.pbtxt:3:1: node /encoder/Add in 'x.so' failed");
        assert_eq!(told("tried:/usr/a/b:/usr/c/d/ {/etc/e/f}"), "tried:b:d {f}");
    }

    #[test]
    fn urls_lose_their_credentials_and_buckets() {
        assert_eq!(told("at http://me:p=w@host/x?sig=1&a=2 now"), "at http://host/x now");
        assert_eq!(told("(s3://bucket/m/1/model.onnx) file:///tmp/x, s3://"), "(model.onnx) x, s3://");
        assert_eq!(told("the token hunter2hunter2 is old"), "the token *** is old");
    }

    #[test]
    fn a_traceback_is_cut_to_its_last_line() {
        let text =
            "failed: Traceback (most recent call last):\n  File \"m.py\", line 1\n    x = 1\nKeyError: 'a'\n";
        assert_eq!(told(text), "failed: KeyError: 'a'");
    }

    #[test]
    fn no_mixture_keeps_a_folder() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let mut around = || random.choice([" ", "'", "\"", "é ", "=", "(", ":", "\n", "' '"]).unwrap();
            let text = format!("{}{}/tmp/hidden/x{}{}", around(), around(), around(), around());
            assert!(!told(&text).contains("hidden"), "{text}");
        }
    }
}
