//! The files of the web console and of the API reference, which the binary holds.

use http::header::{
    ACCEPT, CACHE_CONTROL, CONTENT_SECURITY_POLICY, LOCATION, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderValue, StatusCode};
use infermux_web::{Body, Response, empty, respond};

use crate::Base;

const PAGE: &str = include_str!("../console/page.html");

/// Only our own files run, nothing is fetched from elsewhere, and no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(Debug, PartialEq, Eq)]
pub struct Asset {
    name: &'static str,
    text: &'static str,
}

macro_rules! assets {
    ($($name:literal)*) => {
        &[$(Asset { name: $name, text: include_str!(concat!("../console/", $name)) }),*]
    };
}

static ASSETS: &[Asset] = assets! {
    "console.js" "icon.svg" "reference.js"
    "calls/answer.js" "calls/body-form.js" "calls/files.js" "calls/panel.js"
    "calls/input-form.js" "calls/outputs.js" "calls/photo-form.js" "calls/previews.js" "calls/protocols.js"
    "calls/row-form.js" "calls/rows-view.js"
    "calls/file-name.js" "calls/receive.js" "calls/snippet-view.js"
    "calls/snippets.js" "calls/table-form.js" "calls/tensor-form.js" "calls/tensor-text.js"
    "calls/tensor-view.js" "calls/triton-client.js" "calls/try-it.js"
    "models/batching.js" "models/chart.js" "models/ensemble.js" "models/model.js" "models/overview.js"
    "models/columns.js" "models/signature.js" "models/traffic.js"
    "models/control.js" "models/meter.js" "models/versions.js"
    "reference/operation.js" "reference/schema.js"
    "rollouts/bars.js" "rollouts/differences.js" "rollouts/evidence.js" "rollouts/list.js"
    "rollouts/rollout.js" "rollouts/stages.js" "rollouts/verdict.js" "rollouts/words.js"
    "styles/rollouts.css"
    "shared/drafts.js"
    "shared/dom.js" "shared/format.js" "shared/json.js" "shared/key.js" "shared/parts.js"
    "shared/polling.js" "shared/server.js" "shared/shell.js" "shared/sidebar.js"
    "styles/base.css" "styles/charts.css" "styles/forms.css" "styles/layout.css" "styles/parts.css"
    "styles/text.css"
    "text/calls.js" "text/chat.js" "text/forms.js" "text/reply.js" "text/views.js"
};

impl Asset {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        ASSETS.iter().find(|asset| asset.name == name)
    }

    pub(crate) fn response(&self) -> Response {
        let media_type = match self.name.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            _ => "image/svg+xml",
        };
        guarded(media_type, self.text)
    }
}

/// Other clients accept `*/*`; a browser that opens a page names HTML.
pub fn is_wanted(headers: &HeaderMap) -> bool {
    let accepted = headers.get_all(ACCEPT).into_iter().filter_map(|value| value.to_str().ok());
    accepted.flat_map(|value| value.split([',', ';'])).any(|it| it.trim().eq_ignore_ascii_case("text/html"))
}

/// Its links are relative, so a proxy may add a prefix.
pub fn page(script: &str, base: Base) -> Response {
    let html = PAGE.replace("{assets}", &format!("{}console", base.own_folder())).replace("{script}", script);
    guarded("text/html; charset=utf-8", html)
}

/// Sends a browser from `path` to the console, whose own links would not work there.
pub fn redirect_from(path: &str) -> Response {
    let up = "../".repeat(path.matches('/').count().saturating_sub(1));
    redirect(&format!("{up}{}", Base::Root.own_folder()))
}

pub fn redirect(location: &str) -> Response {
    let mut response = empty(StatusCode::TEMPORARY_REDIRECT);
    response.headers_mut().extend(HeaderValue::try_from(location).ok().map(|location| (LOCATION, location)));
    response
}

fn guarded(media_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = respond(StatusCode::OK, HeaderValue::from_static(media_type), body);
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        // Not cached, so that a page never mixes modules from before and after an upgrade.
        (CACHE_CONTROL, "no-cache"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
