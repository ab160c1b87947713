//! Requests in progress, and the traffic metrics under BentoML's names.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Instant, SystemTime};

use http::StatusCode;
use parking_lot::Mutex;

use crate::description::{Description, MetricsSettings};
use crate::routes::{Route, Routes};

pub struct Traffic {
    limit: usize,
    in_progress: AtomicUsize,
    settings: Option<MetricsSettings>,
    /// Those that every series has.
    labels: String,
    routes: Vec<(Route, String, Mutex<RouteCounts>)>,
}

#[derive(Default)]
struct RouteCounts {
    in_progress: usize,
    last_request: Option<Instant>,
    by_status: Vec<(StatusCode, Durations)>,
}

struct Durations {
    /// One for each bucket and one for the rest; not yet cumulative.
    counts: Vec<u64>,
    seconds: f64,
}

/// A request in progress. It is counted when dropped, with the status that it has by then.
pub struct Admitted {
    traffic: Arc<Traffic>,
    route: Option<usize>,
    pub started: Instant,
    pub status: Option<StatusCode>,
    pub is_over_limit: bool,
}

fn escaped(value: &str) -> String {
    value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

impl Traffic {
    pub fn new(service: &Description, routes: &Routes) -> Arc<Self> {
        let [name, bento, version] =
            [&service.name, &service.bento_name, &service.bento_version].map(|it| escaped(it));
        let runner = if service.is_class_style { format!("runner_name=\"{name}\",") } else { String::new() };
        Arc::new(Self {
            limit: service.max_concurrency.unwrap_or(usize::MAX),
            in_progress: AtomicUsize::new(0),
            settings: service.metrics.clone(),
            labels: format!("{runner}service_name=\"{bento}\",service_version=\"{version}\""),
            routes: routes
                .counted()
                .map(|route| (route, escaped(&routes.label(route)), Mutex::default()))
                .collect(),
        })
    }

    pub fn admit(self: &Arc<Self>, route: Route) -> Admitted {
        let take = |count| (count < self.limit).then_some(count + 1);
        let is_over_limit =
            self.in_progress.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_err();
        let route =
            self.routes.iter().position(|(known, ..)| *known == route).filter(|_| self.settings.is_some());
        let started = Instant::now();
        if let Some(index) = route {
            let mut counts = self.routes[index].2.lock();
            counts.in_progress += 1;
            counts.last_request = Some(started);
        }
        Admitted { traffic: Arc::clone(self), route, started, status: None, is_over_limit }
    }

    /// Prometheus text.
    pub fn page(&self) -> String {
        let Some(MetricsSettings { namespace, buckets }) = &self.settings else { return String::new() };
        let [mut totals, mut durations, mut in_progress, mut last] = [
            ("request_total", "counter", "Requests answered."),
            ("request_duration_seconds", "histogram", "Time from a request's head to the end of its answer."),
            ("request_in_progress", "gauge", "Requests being answered."),
            ("last_request_timestamp_seconds", "gauge", "When the latest request came."),
        ]
        .map(|(name, kind, help)| {
            format!("# HELP {namespace}_{name} {help}\n# TYPE {namespace}_{name} {kind}\n")
        });
        let (common, mut latest) = (&self.labels, None);
        for (_, endpoint, counts) in &self.routes {
            let counts = counts.lock();
            if counts.last_request.is_none() {
                continue;
            }
            latest = latest.max(counts.last_request);
            let (endpoint, count) = (format!("endpoint=\"{endpoint}\""), counts.in_progress);
            let _ = writeln!(in_progress, "{namespace}_request_in_progress{{{endpoint},{common}}} {count}.0");
            for (status, Durations { counts, seconds }) in &counts.by_status {
                let labels = format!("{endpoint},http_response_code=\"{}\",{common}", status.as_u16());
                let (name, mut total) = (format!("{namespace}_request_duration_seconds"), 0);
                let edges = buckets.iter().map(|edge| format!("{edge:?}")).chain(["+Inf".to_owned()]);
                for (edge, count) in edges.zip(counts) {
                    total += count;
                    let _ = writeln!(durations, "{name}_bucket{{{labels},le=\"{edge}\"}} {total}.0");
                }
                let _ = writeln!(
                    durations,
                    "{name}_count{{{labels}}} {total}.0\n{name}_sum{{{labels}}} {seconds}"
                );
                let _ = writeln!(totals, "{namespace}_request_total{{{labels}}} {total}.0");
            }
        }
        if let Some(Ok(time)) =
            latest.map(|at| (SystemTime::now() - at.elapsed()).duration_since(SystemTime::UNIX_EPOCH))
        {
            let _ = writeln!(
                last,
                "{namespace}_last_request_timestamp_seconds{{{common}}} {}",
                time.as_secs_f64()
            );
        }
        [totals, durations, in_progress, last].concat()
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        let traffic = &self.traffic;
        if !self.is_over_limit {
            traffic.in_progress.fetch_sub(1, Ordering::Relaxed);
        }
        let Some((index, settings)) = self.route.zip(traffic.settings.as_ref()) else { return };
        let seconds = self.started.elapsed().as_secs_f64();
        let mut counts = traffic.routes[index].2.lock();
        counts.in_progress -= 1;
        let Some(status) = self.status else { return };
        let by_status = &mut counts.by_status;
        let at = by_status.iter().position(|(known, _)| *known == status).unwrap_or_else(|| {
            by_status.push((status, Durations { counts: vec![0; settings.buckets.len() + 1], seconds: 0.0 }));
            by_status.len() - 1
        });
        let durations = &mut by_status[at].1;
        durations.counts[settings.buckets.partition_point(|&edge| edge < seconds)] += 1;
        durations.seconds += seconds;
    }
}

/// Several services' traffic as one page, in which each metric is declared once and its series stay together.
pub fn merged(pages: &[String]) -> String {
    let mut families: Vec<(&str, String)> = Vec::new();
    let (mut at, mut is_new) = (0, false);
    for line in pages.iter().flat_map(|page| page.lines()) {
        let declared = line.strip_prefix("# ").and_then(|rest| rest.split(' ').nth(1));
        if let Some(name) = declared.or(families.is_empty().then_some("")) {
            let known = families.iter().position(|(known, _)| *known == name);
            is_new = known.is_none() || (is_new && known == Some(at));
            at = known.unwrap_or_else(|| {
                families.push((name, String::new()));
                families.len() - 1
            });
        } else {
            is_new = false;
        }
        if declared.is_none() || is_new {
            families[at].1.extend([line, "\n"]);
        }
    }
    families.into_iter().map(|(_, text)| text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_request_takes_no_place() {
        let service = Description { max_concurrency: Some(1), ..Default::default() };
        let traffic = Traffic::new(&service, &Routes::new(&service));
        let first = traffic.admit(Route::Schema);
        let refused = traffic.admit(Route::Schema);
        assert!(!first.is_over_limit && refused.is_over_limit);
        drop(first);
        assert!(!traffic.admit(Route::Schema).is_over_limit);
    }

    #[test]
    fn merging_declares_each_metric_once() {
        let page = |value| format!("# HELP a x\n# TYPE a gauge\na {value}\n# TYPE b gauge\nb {value}\n");
        assert_eq!(
            merged(&[page(1), page(2)]),
            "# HELP a x\n# TYPE a gauge\na 1\na 2\n# TYPE b gauge\nb 1\nb 2\n"
        );
    }
}
