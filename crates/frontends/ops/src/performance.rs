//! Where a model's time goes, and why its batches are the size that they are.

use infermux_engine::{CostCurve, Model, Reason, Statistics, Tally};
use serde_json::{Value, json};

use crate::traffic;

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
    let mut description = json!({
        "name": model.name().as_str(),
        "version": model.version(),
        "instances": model.instances(),
        "batching": model.batching_summary(),
        "why": why(&model.spec().reason, model.spec().padding_note(), &statistics, &curves),
    });
    traffic::describe_in(&mut description, &statistics);
    description["cost_curves"] = curves.iter().map(curve).collect();
    description
}

fn curve(curve: &CostCurve) -> Value {
    let points = curve.points.iter().map(|point| {
        json!({ "rows": point.rows, "seconds_per_row": point.per_row.as_secs_f64(), "samples": point.samples })
    });
    json!({ "row_bytes": curve.row_bytes, "best_rows": curve.best_rows, "points": points.collect::<Vec<_>>() })
}

/// One plain sentence, about the size of row that has come most often.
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
    let reason = match usual.filter(|_| matches!(reason, Reason::Probed { .. })) {
        None => format!("the configuration asks for batches {summary}"),
        Some(CostCurve { points, best_rows, .. }) => {
            let (smallest, best) = (points.first(), points.iter().rfind(|point| point.rows <= *best_rows));
            let is_bounded = points.last().is_some_and(|largest| largest.rows > *best_rows);
            match smallest.zip(best).filter(|(smallest, best)| smallest.rows < best.rows) {
                Some((smallest, best)) => format!(
                    "a row costs {:.1?} in a batch of {} against {:.1?} in one of {}, {}",
                    best.per_row,
                    best.rows,
                    smallest.per_row,
                    smallest.rows,
                    if is_bounded {
                        "and no less in larger ones"
                    } else {
                        "and batches grow when requests queue"
                    },
                ),
                None if is_bounded => {
                    "larger batches made rows no cheaper, so they would only add waiting".into()
                }
                None => "requests have seldom had to queue, and an idle model never waits for more".into(),
            }
        }
    };
    format!("Batches average {mean:.1} rows: {reason}.")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use infermux_engine::CostPoint;

    use super::*;

    fn explained(best_rows: usize, millis: &[u64]) -> String {
        let point = |(step, &ms): (usize, &u64)| CostPoint {
            rows: 1 << step,
            per_row: Duration::from_millis(ms),
            samples: 5,
        };
        let points = millis.iter().enumerate().map(point).collect();
        let statistics = Statistics { inference_count: 3, execution_count: 2, ..Statistics::default() };
        why(
            &Reason::Probed { max_rows: 64 },
            "",
            &statistics,
            &[CostCurve { row_bytes: 8, best_rows, points }],
        )
    }

    #[test]
    fn the_sentence_names_what_limits_batches() {
        assert!(explained(1, &[6]).contains("seldom had to queue"));
        assert!(explained(1, &[6, 6, 6]).contains("no cheaper"));
        assert_eq!(
            explained(2, &[6, 4, 4]),
            "Batches average 1.5 rows: a row costs 4.0ms in a batch of 2 against 6.0ms in one of 1, and no less in \
             larger ones."
        );
    }
}
