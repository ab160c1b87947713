//! Requests in progress, and the traffic metrics under BentoML's names.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Instant, SystemTime};

use http::StatusCode;
use infermux_engine::service::{MetricsSettings, ServiceInfo};
use infermux_metrics::{Family, Histogram, Page, label, labels};
use parking_lot::Mutex;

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
    by_status: Vec<(StatusCode, Histogram)>,
}

/// A request in progress. It is counted when dropped, with the status that it has by then.
pub struct Admitted {
    traffic: Arc<Traffic>,
    route: Option<usize>,
    pub started: Instant,
    pub status: Option<StatusCode>,
    pub is_over_limit: bool,
}

impl Traffic {
    pub fn new(service: &ServiceInfo, routes: &Routes) -> Arc<Self> {
        let runner = service.is_class_style.then_some(("runner_name", &*service.name));
        let bento = [("service_name", &*service.bento_name), ("service_version", &*service.bento_version)];
        Arc::new(Self {
            limit: service.max_concurrency.unwrap_or(usize::MAX),
            in_progress: AtomicUsize::new(0),
            settings: service.metrics.clone(),
            labels: labels(&runner.into_iter().chain(bento).collect::<Vec<_>>()),
            routes: routes
                .counted()
                .map(|route| (route, label("endpoint", &routes.label(route)), Mutex::default()))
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

    pub fn write(&self, page: &mut Page) {
        let Some(MetricsSettings { namespace, buckets }) = &self.settings else { return };
        let [totals, durations, in_progress, last] = [
            ("request_total", "counter", "Requests answered."),
            ("request_duration_seconds", "histogram", "Time from a request's head to the end of its answer."),
            ("request_in_progress", "gauge", "Requests being answered."),
            ("last_request_timestamp_seconds", "gauge", "When the latest request came."),
        ]
        .map(|(name, kind, help)| {
            let name = format!("{namespace}_{name}");
            page.family(&name, kind, help);
            (name, kind)
        });
        let (common, mut latest) = (&self.labels, None);
        for (_, endpoint, counts) in &self.routes {
            let counts = counts.lock();
            if counts.last_request.is_none() {
                continue;
            }
            latest = latest.max(counts.last_request);
            family(page, &in_progress)
                .sample(format_args!("{endpoint},{common}"), format_args!("{}.0", counts.in_progress));
            for (status, seconds) in &counts.by_status {
                let labels = format!("{endpoint},http_response_code=\"{}\",{common}", status.as_u16());
                let bounds = buckets.iter().map(|bound| format!("{bound:?}"));
                family(page, &durations).histogram(&labels, bounds, &seconds.counts, seconds.sum);
                family(page, &totals).sample(labels, format_args!("{}.0", seconds.count()));
            }
        }
        if let Some(Ok(time)) =
            latest.map(|at| (SystemTime::now() - at.elapsed()).duration_since(SystemTime::UNIX_EPOCH))
        {
            family(page, &last).sample(common, time.as_secs_f64());
        }
    }
}

fn family<'a>(page: &'a mut Page, (name, kind): &(String, &str)) -> &'a mut Family {
    page.family(name, kind, "")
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
            by_status.push((status, Histogram::default()));
            by_status.len() - 1
        });
        by_status[at].1.add(&settings.buckets, seconds, 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_request_takes_no_place() {
        let service = ServiceInfo { max_concurrency: Some(1), ..Default::default() };
        let traffic = Traffic::new(&service, &Routes::new(&service));
        let first = traffic.admit(Route::Schema);
        let refused = traffic.admit(Route::Schema);
        assert!(!first.is_over_limit && refused.is_over_limit);
        drop(first);
        assert!(!traffic.admit(Route::Schema).is_over_limit);
    }
}
