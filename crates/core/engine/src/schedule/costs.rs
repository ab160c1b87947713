//! Learns what a model's batches cost, and from that how large they should be.
//!
//! Batching pays only while it lowers the cost per row. On an accelerator that goes on for long; on
//! a CPU it can end at one row, and larger batches then only make the first request wait for the
//! last. So each size of row gets a curve of cost by batch size, in powers of two. The limit climbs
//! the curve while it pays, and now and then tries a neighbouring size in case that has changed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Measure;

/// Batch sizes 1, 2, 3-4, 5-8, and so on up.
const STEPS: usize = 12;
/// A size is judged once it has run this often.
const SAMPLES: u32 = 3;
/// A larger batch must make rows this much cheaper to be worth the wait.
const WORTHWHILE: f64 = 0.96;
/// One batch in this many tries a neighbouring size.
const RETRY_EVERY: u32 = 32;

#[derive(Debug)]
pub(crate) struct Costs {
    max_rows: usize,
    curves: BTreeMap<u32, Curve>,
}

#[derive(Debug, Default)]
struct Curve {
    points: [Point; STEPS],
    batches: u32,
    /// The result of the latest climb, since every request asks for it and only a batch changes it.
    best: usize,
    untried: Option<usize>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Point {
    /// Per byte and not per row, as rows in one class differ a little in size.
    seconds_per_byte: f64,
    /// The usual size of the batches measured here.
    rows: f64,
    samples: u32,
}

/// What has been learned about rows of about one size.
#[derive(Debug, Clone, PartialEq)]
pub struct CostCurve {
    /// Costs are given for a row of this size. The curve covers rows up to a half larger.
    pub row_bytes: usize,
    /// The batch size beyond which rows get no cheaper, as far as is known.
    pub best_rows: usize,
    /// Whether the sizes just above that have run often enough to be judged.
    pub is_settled: bool,
    pub points: Vec<CostPoint>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CostPoint {
    /// Batches of more than half this many rows, and up to this many.
    pub rows: usize,
    pub per_row: Duration,
    pub samples: u32,
}

fn row_bytes(measure: &Measure) -> usize {
    (measure.bytes / measure.rows.max(1)).max(1)
}

/// Rows whose sizes agree in their two leading bits share a curve.
fn class(measure: &Measure) -> u32 {
    let bytes = row_bytes(measure);
    let octave = bytes.ilog2();
    octave * 2 + ((bytes >> octave.saturating_sub(1)) & 1) as u32
}

fn smallest_row(class: u32) -> usize {
    (2 + class as usize % 2) << (class / 2) >> 1
}

fn step_of(rows: usize) -> usize {
    (rows.clamp(1, 1 << (STEPS - 1)).next_power_of_two()).ilog2() as usize
}

fn duration(seconds: f64) -> Duration {
    Duration::from_nanos((seconds.clamp(0.0, 3600.0) * 1e9 + 0.5) as u64)
}

impl Costs {
    pub fn new(max_rows: usize) -> Self {
        Self { max_rows, curves: BTreeMap::new() }
    }

    pub fn observe(&mut self, batch: &Measure, took: Duration) {
        let curve = self.curves.entry(class(batch)).or_default();
        curve.batches = curve.batches.wrapping_add(1);
        let point = &mut curve.points[step_of(batch.rows)];
        let sample = took.as_secs_f64() / (row_bytes(batch) * batch.rows.max(1)) as f64;
        let known = point.seconds_per_byte;
        point.seconds_per_byte = match point.samples {
            0 => sample,
            // First runs are slowed by cold caches and allocation, which say nothing of later ones.
            seen if seen < SAMPLES => known.min(sample),
            // A stall moves the estimate only so far.
            _ => known + (sample.min(known * 2.0 + 1e-12) - known) / 4.0,
        };
        point.rows += (batch.rows.max(1) as f64 - point.rows) / if point.samples == 0 { 1.0 } else { 4.0 };
        point.samples = point.samples.saturating_add(1);
        (curve.best, curve.untried) = curve.climb(step_of(self.max_rows));
    }

    /// How many rows like those of `request` the next batch should hold at most.
    pub fn limit(&self, request: &Measure) -> usize {
        let Some(curve) = self.curves.get(&class(request)) else { return self.max_rows.min(2) };
        let step = match curve.untried {
            Some(step) => step,
            None if curve.batches % RETRY_EVERY != 0 => curve.best,
            None => match curve.batches / RETRY_EVERY % 3 {
                0 => curve.best.saturating_sub(1),
                ahead => curve.best + ahead as usize,
            },
        };
        if step >= step_of(self.max_rows) { self.max_rows } else { 1 << step }
    }

    /// How long a batch of `rows` rows like those of `request` should take. Zero if nothing is known.
    pub fn predict(&self, request: &Measure, rows: usize) -> Duration {
        let per_row_byte = self.nearest(request).map_or(0.0, |curve| curve.batch_cost(rows as f64));
        duration(per_row_byte * row_bytes(request) as f64)
    }

    /// The curve for rows of this size, or for ones within a factor of about two.
    fn nearest(&self, request: &Measure) -> Option<&Curve> {
        let class = class(request);
        [0, -1, 1, -2, 2].iter().find_map(|&away| self.curves.get(&class.checked_add_signed(away)?))
    }

    pub fn curves(&self) -> Vec<CostCurve> {
        let describe = |(&class, curve): (&u32, &Curve)| CostCurve {
            row_bytes: smallest_row(class),
            best_rows: (1 << curve.best).min(self.max_rows.max(1)),
            is_settled: curve.untried.is_none(),
            points: (curve.points.iter().enumerate())
                .filter(|(_, point)| point.samples > 0)
                .map(|(step, point)| CostPoint {
                    rows: 1 << step,
                    per_row: duration(point.seconds_per_byte * smallest_row(class) as f64),
                    samples: point.samples,
                })
                .collect(),
        };
        self.curves.iter().map(describe).collect()
    }
}

impl Curve {
    /// The best step so far, and the next that is worth trying. The climb looks one step past a
    /// flat stretch, and skips small sizes that no request is small enough to fill.
    fn climb(&self, top: usize) -> (usize, Option<usize>) {
        let lowest = self.points.iter().position(|point| point.samples > 0).unwrap_or(0);
        let start = if self.batches < 4 * SAMPLES { 0 } else { lowest };
        let largest_usual = self.points.iter().rposition(|point| point.samples >= 2 * SAMPLES).unwrap_or(0);
        let mut best = start.min(top);
        let mut best_cost = self.per_byte(best);
        for step in start..=top {
            let (point, passed_over) = (&self.points[step], step < largest_usual);
            if step > best + 2 {
                break;
            } else if point.samples < SAMPLES && !passed_over {
                return (best, Some(step));
            } else if point.samples > 0 && point.seconds_per_byte < best_cost * WORTHWHILE {
                (best, best_cost) = (step, point.seconds_per_byte);
            }
        }
        (best, None)
    }

    /// Interpolates between measured sizes. A size that has never run is assumed to cost no more than the
    /// largest that has, since a higher estimate would keep it from ever being tried.
    fn batch_cost(&self, rows: f64) -> f64 {
        let (mut last_rows, mut last_cost, mut ceiling) = (0.0, 0.0, 0.0);
        for (step, point) in self.points.iter().enumerate().filter(|(_, point)| point.samples > 0) {
            let cost = point.rows * point.seconds_per_byte;
            if rows <= point.rows {
                return last_cost
                    + (cost - last_cost) * (rows - last_rows) / (point.rows - last_rows).max(1e-9);
            }
            (last_rows, last_cost) = (point.rows, cost);
            ceiling = if step + 1 == STEPS { f64::MAX } else { f64::from(1 << step) };
        }
        last_cost / last_rows.max(1.0) * rows.min(ceiling)
    }

    /// As measured at this step, or at the nearest one that has been.
    fn per_byte(&self, step: usize) -> f64 {
        let measured = self.points.iter().enumerate().filter(|(_, point)| point.samples > 0);
        measured
            .min_by_key(|(other, _)| other.abs_diff(step))
            .map_or(0.0, |(_, point)| point.seconds_per_byte)
    }
}
