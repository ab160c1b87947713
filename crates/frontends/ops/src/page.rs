//! The paths of our own pages, and what a caller must hold to read each.

use infermux_engine::access::Operation;

use crate::console::Asset;

pub(crate) const PREFIX: &str = "/_infermux";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Page {
    /// The console for a browser, and a list of routes for any other client.
    Index(Base),
    Docs(Base),
    /// Its relative links would not work from there, so it is redirected.
    DocsWithSlash,
    Asset(&'static Asset),
    OpenApi(Base),
    Example,
    Details,
    Metrics,
    Models,
    Overview,
    Performance,
    Traffic,
    Live,
    Ready,
}

/// The folder that a page was asked for in, from which its relative links start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Base {
    Root,
    Own,
}

impl Page {
    /// Every page answers under `/_infermux/`, where no service's own routes can hide it.
    pub fn at(path: &str) -> Option<Self> {
        let (base, rest) = path.strip_prefix(PREFIX).map_or((Base::Root, path), |rest| (Base::Own, rest));
        Some(match (base, rest) {
            (Base::Own, "") => Self::Index(Base::Root),
            (_, "/") => Self::Index(base),
            (_, "/docs") => Self::Docs(base),
            (_, "/docs/") => Self::DocsWithSlash,
            (_, "/openapi.json") => Self::OpenApi(base),
            (_, "/metrics") => Self::Metrics,
            (Base::Root, _) => return None,
            (_, "/example") => Self::Example,
            (_, "/details") => Self::Details,
            (_, "/models") => Self::Models,
            (_, "/overview") => Self::Overview,
            (_, "/performance") => Self::Performance,
            (_, "/traffic") => Self::Traffic,
            (_, "/live") => Self::Live,
            (_, "/ready") => Self::Ready,
            _ => Self::Asset(Asset::named(rest.strip_prefix("/console/")?)?),
        })
    }

    pub fn operation(self) -> Operation {
        match self {
            Self::Index(_) | Self::Docs(_) | Self::DocsWithSlash | Self::Asset(_) => Operation::Static,
            Self::OpenApi(_) | Self::Example | Self::Details => Operation::Catalogue,
            Self::Metrics => Operation::Metrics,
            Self::Models | Self::Overview => Operation::Index,
            Self::Performance | Self::Traffic => Operation::Statistics,
            Self::Live | Self::Ready => Operation::Health,
        }
    }
}

impl Base {
    pub(crate) fn root(self) -> &'static str {
        if self == Self::Root { "." } else { ".." }
    }

    pub(crate) fn own_folder(self) -> &'static str {
        if self == Self::Root { "_infermux/" } else { "" }
    }
}
