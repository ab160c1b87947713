//! Each ready version's metrics, under Triton's names where Triton has one.

use std::sync::Arc;

use infermux_engine::{ApiKind, LATENCY_BOUNDS_US, Model, RequestCounts, Statistics};
use infermux_metrics::{Family, Page, label};
use infermux_tensor::Name;

const BATCH_BOUNDS: [f64; 9] = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0];

/// A name, its help, and how to read it.
type Counter = (&'static str, &'static str, fn(&Statistics) -> u64);

const COUNTS: [Counter; 3] = [
    ("nv_inference_request_success", "Requests that succeeded", |s| s.success.count),
    ("nv_inference_count", "Rows run, without cache hits", |s| s.inference_count),
    ("nv_inference_exec_count", "Batches run", |s| s.execution_count),
];

const DURATIONS: [Counter; 5] = [
    ("nv_inference_request_duration_us", "Time from admission to answer", |s| s.success.ns / 1000),
    ("nv_inference_queue_duration_us", "Time spent in the queue", |s| s.queue.ns / 1000),
    ("nv_inference_compute_input_duration_us", "Time spent joining inputs", |s| s.compute.input.ns / 1000),
    ("nv_inference_compute_infer_duration_us", "Time spent in the model", |s| s.compute.infer.ns / 1000),
    ("nv_inference_compute_output_duration_us", "Time spent splitting outputs", |s| {
        s.compute.output.ns / 1000
    }),
];

const CACHE: [Counter; 4] = [
    ("nv_cache_num_hits_per_model", "Answers found in the cache", |s| s.cache_hit.count),
    ("nv_cache_num_misses_per_model", "Answers not found in the cache", |s| s.cache_miss.count),
    ("nv_cache_hit_duration_per_model", "Microseconds spent on cache hits", |s| s.cache_hit.ns / 1000),
    ("nv_cache_miss_duration_per_model", "Microseconds spent on cache misses", |s| s.cache_miss.ns / 1000),
];

struct Row<'a> {
    model: &'a Model,
    labels: String,
    statistics: Statistics,
}

pub fn write(
    page: &mut Page,
    models: &[Arc<Model>],
    unserved: &[(Name, RequestCounts)],
    with_durations: bool,
) {
    let rows: Vec<_> = models
        .iter()
        .map(|model| Row { model, labels: labels(model), statistics: model.metrics() })
        .collect();
    let is_cached = |row: &&Row| row.model.config().response_cache.is_some_and(|cache| cache.enable);
    requests(page, &rows, unserved);
    counters(page, &COUNTS, rows.iter());
    counters(page, if with_durations { &DURATIONS } else { &[] }, rows.iter());
    counters(page, &CACHE, rows.iter().filter(is_cached));

    let mut family = |name, kind, help, write: &dyn Fn(&mut Family, &Row)| {
        let family = page.family(name, kind, help);
        rows.iter().for_each(|row| write(family, row));
    };
    family("nv_inference_request_failure", "counter", "Requests that failed", &|family, row| {
        let failures = row.statistics.failures;
        let counts = [failures.rejected, failures.cancelled, failures.backend, failures.other];
        for (reason, count) in ["REJECTED", "CANCELED", "BACKEND", "OTHER"].into_iter().zip(counts) {
            // Triton sorts labels by name, and some scripts match on the whole text.
            let (before, version) = row.labels.rsplit_once(',').unwrap_or_default();
            family.sample(format_args!("{before},reason=\"{reason}\",{version}"), count);
        }
    });
    family("nv_inference_pending_request_count", "gauge", "Requests waiting to run", &|family, row| {
        family.sample(&row.labels, row.statistics.pending);
    });
    family("nv_model_load_duration_secs", "gauge", "How long the version took to load", &|family, row| {
        family.sample(&row.labels, row.model.load_time().as_secs_f64());
    });
    family("infermux_model_info", "gauge", "What runs the version", &|family, row| {
        let (engine, platform) =
            (label("engine", row.model.engine()), label("platform", row.model.platform()));
        family.sample(format_args!("{},{engine},{platform}", row.labels), 1);
    });
    family("infermux_model_ready", "gauge", "Whether the version can answer now", &|family, row| {
        family.sample(&row.labels, u8::from(row.model.is_ready()));
    });
    let help = "Values that were none of their column's categories";
    family("infermux_unknown_category_total", "counter", help, &|family, row| {
        for (column, count) in row.model.interface().table().iter().flat_map(|it| it.unknown_categories()) {
            family.sample(format_args!("{},{}", row.labels, label("column", column)), count);
        }
    });
    let seconds = LATENCY_BOUNDS_US.map(|micros| micros as f64 / 1e6);
    family(
        "infermux_request_duration_seconds",
        "histogram",
        "Time from admission to answer",
        &|family, row| {
            let Statistics { latency, success, .. } = &row.statistics;
            family.histogram(&row.labels, seconds, latency, success.ns as f64 / 1e9);
        },
    );
    family("infermux_stage_seconds_total", "counter", "Requests' time in each stage", &|family, row| {
        for (stage, tally) in crate::performance::stages(&row.statistics) {
            family.sample(format_args!("{},stage=\"{stage}\"", row.labels), tally.ns as f64 / 1e9);
        }
    });
    family("infermux_row_cost_seconds", "gauge", "The learned cost of one row of a batch", &|family, row| {
        for curve in row.model.cost_curves(0) {
            let size = curve.row_bytes;
            for point in &curve.points {
                let labels = format_args!("{},row_bytes=\"{size}\",rows=\"{}\"", row.labels, point.rows);
                family.sample(labels, point.per_row.as_secs_f64());
            }
        }
    });
    family("infermux_batch_size", "histogram", "Rows in each batch run", &|family, row| {
        let (mut counts, mut sum) = ([0; BATCH_BOUNDS.len() + 1], 0.0);
        for (&size, batches) in &row.statistics.batches {
            counts[BATCH_BOUNDS.partition_point(|&bound| bound < size as f64)] += batches.infer.count;
            sum += size as f64 * batches.infer.count as f64;
        }
        family.histogram(&row.labels, BATCH_BOUNDS, &counts, sum);
    });
}

fn requests(page: &mut Page, rows: &[Row], unserved: &[(Name, RequestCounts)]) {
    let help = "Clients' requests, by API and by the HTTP status that each got";
    let family = page.family("infermux_requests_total", "counter", help);
    let mut write = |labels: &str, counts: &RequestCounts| {
        for ((api, status), count) in counts.iter().filter(|((api, _), _)| *api != ApiKind::INTERNAL) {
            family.sample(format_args!("{labels},api=\"{}\",code=\"{status}\"", api.0), count);
        }
    };
    rows.iter().for_each(|row| write(&row.labels, &row.statistics.requests));
    for (name, counts) in unserved {
        write(&format!("{},version=\"\"", label("model", name)), counts);
    }
}

fn counters<'a>(page: &mut Page, counters: &[Counter], rows: impl Iterator<Item = &'a Row<'a>> + Clone) {
    for (name, help, read) in counters.iter().filter(|_| rows.clone().next().is_some()) {
        let family = page.family(name, "counter", help);
        rows.clone().for_each(|row| family.sample(&row.labels, read(&row.statistics)));
    }
}

/// As in Triton, each of the configuration's tags gets a `_` before its name, so none can clash.
fn labels(model: &Model) -> String {
    let tags = model.spec().metric_tags.iter().map(|(name, value)| label(&format!("_{name}"), value));
    let mut labels: Vec<_> = tags.collect();
    labels.sort();
    labels.dedup_by(|a, b| a.split('=').next() == b.split('=').next());
    labels.extend([label("model", model.name()), label("version", &model.version().to_string())]);
    labels.join(",")
}
