//! Where a model's time goes, and why its batches are the size that they are.

use infermux_engine::{CostCurve, Model, Reason, Statistics, Tally};
use serde_json::{Value, json};

use crate::traffic;

/// With fewer requests in the average batch, hardly any have waited for another.
const SHARED_BATCH: f64 = 1.1;

/// The stages of a request, in order, each with the time of all requests so far.
pub fn stages(statistics: &Statistics) -> [(&'static str, Tally); 4] {
    let Statistics { decode, queue, compute, encode, .. } = *statistics;
    let ns =
        [compute.input, compute.infer, compute.output].iter().fold(0u64, |sum, it| sum.wrapping_add(it.ns));
    [
        ("decode", decode),
        ("queue", queue),
        ("run", Tally { count: compute.infer.count, ns }),
        ("encode", encode),
    ]
}

pub fn describe(model: &Model) -> Value {
    let (statistics, curves) = (model.statistics(), model.cost_curves(0));
    let Statistics { success, fail, pending, .. } = statistics;
    let mut description = json!({
        "name": model.name().as_str(),
        "version": model.version(),
        "instances": model.instances(),
        "batching": model.batching_summary(),
        "why": why(&model.spec().reason, model.spec().padding_note(), &statistics, &curves),
        "requests": { "succeeded": success.count, "failed": fail.count, "waiting": pending },
    });
    traffic::describe_in(&mut description, &statistics, model.load_id());
    description["cost_curves"] = curves.iter().map(curve).collect();
    description
}

fn curve(curve: &CostCurve) -> Value {
    let points = curve.points.iter().map(|point| {
        json!({ "rows": point.rows, "seconds_per_row": point.per_row.as_secs_f64(), "samples": point.samples })
    });
    json!({ "row_bytes": curve.row_bytes, "best_rows": curve.best_rows, "points": points.collect::<Vec<_>>() })
}

/// Plain words, about the size of row that has come most often.
fn why(reason: &Reason, padding: &str, statistics: &Statistics, curves: &[CostCurve]) -> String {
    let summary = format!("{reason}{padding}");
    match reason {
        Reason::Off(why) => return format!("Each request runs alone: {why}{padding}."),
        Reason::Tokens { .. } => {
            return format!("The texts of all requests are packed in batches of {summary}.");
        }
        Reason::InWorkers(_) | Reason::InEngine => return format!("Batches are made {summary}."),
        _ => {}
    }
    if statistics.execution_count == 0 {
        return "No request has run yet.".into();
    }
    let mean = statistics.inference_count as f64 / statistics.execution_count as f64;
    let usual =
        curves.iter().max_by_key(|curve| curve.points.iter().map(|it| u64::from(it.samples)).sum::<u64>());
    let is_shared = statistics.compute.infer.count as f64 >= SHARED_BATCH * statistics.execution_count as f64;
    let cause = match usual.filter(|_| matches!(reason, Reason::Probed { .. })) {
        Some(curve) => learned(curve, is_shared),
        None => format!("The configuration asks for batches {summary}"),
    };
    format!("Batches average {mean:.1} rows since this version loaded. {cause}.")
}

/// A size that has run only once or twice, as in the probe at load, is no evidence against larger batches.
fn learned(curve: &CostCurve, is_shared: bool) -> String {
    let CostCurve { points, best_rows, is_settled, .. } = curve;
    let (smallest, best) = (points.first(), points.iter().rfind(|point| point.rows <= *best_rows));
    let no_cheaper = points.iter().find(|point| point.rows > *best_rows);
    let no_cheaper = no_cheaper.filter(|point| *is_settled && point.rows <= 4 * best_rows).map(|it| it.rows);
    match (smallest.zip(best).filter(|(smallest, best)| smallest.rows < best.rows), no_cheaper) {
        (Some((smallest, best)), _) => format!(
            "A row costs {:.1?} in a batch of {} against {:.1?} in one of {}, and {}",
            best.per_row,
            best.rows,
            smallest.per_row,
            smallest.rows,
            no_cheaper.map_or("batches grow when requests queue".into(), |rows| format!(
                "hardly less in one of {rows}"
            )),
        ),
        (None, Some(rows)) => {
            format!("Batches of {rows} made rows no cheaper, so they would only add waiting")
        }
        (None, None) if is_shared => {
            "Requests that queue share a batch, and larger ones are being tried".into()
        }
        (None, None) => "Requests seldom queue, and an idle model never waits for more".into(),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use infermux_engine::CostPoint;

    use super::*;

    /// `costs` are pairs of a batch size and a row's milliseconds.
    fn curve(best_rows: usize, is_settled: bool, costs: &[(usize, u64)]) -> CostCurve {
        let point =
            |&(rows, ms): &(usize, u64)| CostPoint { rows, per_row: Duration::from_millis(ms), samples: 5 };
        CostCurve { row_bytes: 8, best_rows, is_settled, points: costs.iter().map(point).collect() }
    }

    #[test]
    fn the_sentence_names_what_limits_batches() {
        assert!(
            learned(&curve(1, true, &[(1, 6), (2, 6), (4, 6)]), false).contains("of 2 made rows no cheaper")
        );
        assert!(learned(&curve(1, false, &[(1, 6), (2, 6)]), true).contains("being tried"));
        let statistics = Statistics { inference_count: 3, execution_count: 2, ..Statistics::default() };
        let curves = [curve(2, true, &[(1, 6), (2, 4), (4, 4)])];
        assert_eq!(
            why(&Reason::Probed { max_rows: 64 }, "", &statistics, &curves),
            "Batches average 1.5 rows since this version loaded. A row costs 4.0ms in a batch of 2 against 6.0ms \
             in one of 1, and hardly less in one of 4."
        );
    }

    #[test]
    fn a_size_that_was_not_judged_is_not_called_no_cheaper() {
        let curves = [
            curve(1, false, &[(1, 6)]),
            curve(1, false, &[(1, 30), (4, 1)]),
            curve(1, true, &[(1, 30), (64, 1)]),
        ];
        assert!(curves.iter().all(|curve| learned(curve, false).starts_with("Requests seldom queue")));
    }
}
