//! Which of a service's routes a path is. APIs and the built-in routes win over a mount.

use std::collections::HashMap;

use http::Method;
use infermux_engine::service::ServiceInfo;

/// An index is into the description's APIs, or for a mount into its mounts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Api(usize),
    Task(usize, TaskAction),
    Mount(usize),
    /// `GET /`, or of the bare prefix: the server's index, unless a mounted application has a page there.
    Index {
        is_mounted: bool,
    },
    /// A path that nothing has, which middleware may answer or rewrite.
    Unlisted,
    Live,
    Ready,
    Metrics,
    Schema,
    OpenApi,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TaskAction {
    Submit,
    Status,
    Get,
    Retry,
    Cancel,
}

const TASK_ACTIONS: [(&str, TaskAction); 5] = [
    ("submit", TaskAction::Submit),
    ("status", TaskAction::Status),
    ("get", TaskAction::Get),
    ("retry", TaskAction::Retry),
    ("cancel", TaskAction::Cancel),
];

impl Route {
    /// The method that it takes. `None` for a mount, which takes any.
    pub fn method(self) -> Option<Method> {
        match self {
            Self::Mount(_) | Self::Unlisted => None,
            Self::Api(_) | Self::Task(_, TaskAction::Submit | TaskAction::Retry) => Some(Method::POST),
            Self::Task(_, TaskAction::Cancel) => Some(Method::PUT),
            _ => Some(Method::GET),
        }
    }

    pub fn takes(self, method: &Method) -> bool {
        self.method().is_none_or(|own| own == method || (own == Method::GET && method == Method::HEAD))
    }

    /// Whether the service's own ASGI application decides the answer.
    pub fn reaches_application(self) -> bool {
        matches!(self, Self::Mount(_) | Self::Unlisted | Self::Index { is_mounted: true })
    }

    /// Probes and scrapes are neither counted nor refused for load.
    pub fn is_operational(self) -> bool {
        matches!(self, Self::Live | Self::Ready | Self::Metrics)
    }
}

pub struct Routes {
    /// One path can have two: an API named `metrics` takes the POST, and the page the GET.
    exact: HashMap<String, Vec<Route>>,
    mounts: Vec<String>,
    mounted_paths: Vec<String>,
}

impl Routes {
    pub fn new(service: &ServiceInfo) -> Self {
        let mut exact: HashMap<String, Vec<Route>> = HashMap::new();
        let mut add = |path: String, route| exact.entry(path).or_default().push(route);
        for (index, api) in service.apis.iter().enumerate() {
            add(api.route.clone(), Route::Api(index));
            for (name, action) in TASK_ACTIONS.into_iter().filter(|_| api.is_task) {
                add(format!("{}/{name}", api.route), Route::Task(index, action));
            }
        }
        // BentoML's clients look for these at the root, whatever the prefix.
        for prefix in [service.prefix.as_str(), ""] {
            add(format!("{prefix}/healthz"), Route::Live);
            add(format!("{prefix}/livez"), Route::Live);
            add(format!("{prefix}/readyz"), Route::Ready);
            add(format!("{prefix}/schema.json"), Route::Schema);
            add(format!("{prefix}/docs.json"), Route::OpenApi);
            if service.metrics.is_some() {
                add(format!("{prefix}/metrics"), Route::Metrics);
            }
        }
        let mounts = service.application.iter().flat_map(|application| application.mounts.clone()).collect();
        let mounted_paths = service.application.iter().flat_map(|it| it.paths.clone()).collect();
        let mut routes = Self { exact, mounts, mounted_paths };
        for (path, route) in [(&service.live_path, Route::Live), (&service.ready_path, Route::Ready)] {
            if let Some(path) = path.as_ref().filter(|path| routes.mount(path).is_none()) {
                routes.exact.entry(path.clone()).or_default().push(route);
            }
        }
        // Without a mount or middleware there, `/` is left to the server, or to another service.
        let has_root = service.has_middleware() || routes.find("/", &Method::GET).is_some();
        let prefix = Some(&service.prefix).filter(|prefix| !prefix.is_empty());
        let prefixed = prefix.into_iter().flat_map(|prefix| [prefix.clone(), format!("{prefix}/")]);
        for path in prefixed.chain(has_root.then(|| "/".to_owned())) {
            let route = Route::Index { is_mounted: routes.mount(&path).is_some() };
            routes.exact.entry(path).or_default().push(route);
        }
        routes
    }

    /// The route that takes `method`, or failing that one that has the path.
    pub fn find(&self, path: &str, method: &Method) -> Option<Route> {
        let exact = self.exact.get(path).map_or(&[][..], Vec::as_slice);
        let taken = exact.iter().copied().find(|route| route.takes(method));
        taken.or_else(|| self.mount(path)).or_else(|| exact.first().copied())
    }

    /// Whether `path` would be a route if its last slash were added or removed.
    pub fn is_off_by_a_slash(&self, path: &str) -> bool {
        self.exact.contains_key(&other_spelling(path)) && path != "//"
    }

    /// Whether the service spells out this very path, as opposed to having a mount above it.
    pub fn declares(&self, path: &str) -> bool {
        self.exact.contains_key(path) || self.mounted_paths.iter().any(|known| known == path)
    }

    pub fn mount(&self, path: &str) -> Option<Route> {
        let holds = |mount: &String| {
            path.strip_prefix(mount).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        self.mounts.iter().position(holds).map(Route::Mount)
    }

    /// The name under which a route is counted. A mount is one name, since its paths are the clients' to choose.
    pub fn label(&self, route: Route) -> String {
        match route {
            Route::Mount(index) => self.mounts.get(index).map(|mount| format!("{mount}/*")),
            Route::Unlisted => Some("*".into()),
            _ => self
                .exact
                .iter()
                .filter(|(_, routes)| routes.contains(&route))
                .map(|(path, _)| path.clone())
                .max(),
        }
        .unwrap_or_default()
    }

    pub fn counted(&self) -> impl Iterator<Item = Route> {
        let mounts = (0..self.mounts.len()).map(Route::Mount).chain([Route::Unlisted]);
        self.exact.values().flatten().copied().chain(mounts).filter(|route| !route.is_operational())
    }
}

/// `path` without its last slash, or with one.
pub fn other_spelling(path: &str) -> String {
    path.strip_suffix('/').map_or_else(|| format!("{path}/"), String::from)
}

#[cfg(test)]
mod tests {
    use infermux_engine::service::{ApiInfo, Application};

    use super::*;

    #[test]
    fn apis_and_health_win_over_a_mount_which_gets_their_other_methods() {
        let api = ApiInfo { route: "/app/run".into(), is_task: true, ..Default::default() };
        let application = Application { mounts: vec!["/app".into()], ..Default::default() };
        let service = ServiceInfo { apis: vec![api], application: Some(application), ..Default::default() };
        let routes = Routes::new(&service);
        assert_eq!(routes.find("/app/run", &Method::POST), Some(Route::Api(0)));
        assert_eq!(routes.find("/app/run/cancel", &Method::PUT), Some(Route::Task(0, TaskAction::Cancel)));
        assert_eq!(routes.find("/app/run", &Method::GET), Some(Route::Mount(0)));
        assert_eq!(routes.find("/readyz", &Method::POST), Some(Route::Ready));
        assert_eq!(routes.find("/apple", &Method::GET), None);
    }
}
