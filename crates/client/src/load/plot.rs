//! A run as an SVG: latency by percentile, and outcomes over time.

use super::Report;
use super::report::figure;
use super::tally::Counts;

const TOP: f64 = 110.0;
const WIDTH: f64 = 370.0;
const HEIGHT: f64 = 230.0;
const STYLE: &str = "text{font:12px system-ui,sans-serif;fill:#444}.title{font-size:17px;font-weight:600;fill:#111}\
                     .panel{font-weight:600;fill:#111}line{stroke:#e2e2e2}";
const BLUE: &str = "#2563c9";
const RED: &str = "#c9302c";
type Series = (&'static str, &'static str, fn(&Counts) -> u64);
const OUTCOMES: [Series; 4] = [
    ("answered", BLUE, |counts| counts.on_time),
    ("late", "#9dbcf0", |counts| counts.answered - counts.on_time),
    ("refused", "#e69f00", |counts| counts.refused),
    ("errors", RED, |counts| counts.errors),
];

pub fn plot(report: &Report) -> String {
    let found = &report.found;
    let mut title = format!("{}: {} answers/s", escape(&report.model), figure(found.answered_per_second));
    if let Some(latency) = &found.latency_ms {
        title += &format!(", p50 {} ms, p99 {} ms", figure(latency.p50), figure(latency.p99));
    }
    [
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="920" height="390" viewBox="0 0 920 390" role="img">"#,
        &format!(r#"<title>{title}</title><style>{STYLE}</style><rect width="920" height="390" fill="white"/>"#),
        &format!(r#"<text class="title" x="20" y="32">{title}</text>"#),
        &text(20.0, 54.0, "start", &report.method()),
        &latencies(report),
        &outcomes(report),
        "</svg>\n",
    ]
    .join("\n")
}

fn latencies(report: &Report) -> String {
    let nines = |quantile: f64| -(1.0 - quantile).log10();
    let (curve, target) = (&report.found.curve, report.latency_target_ms);
    let (deepest, slowest) = curve.last().map_or((0.0, 0.0), |&(quantile, time)| (nines(quantile), time));
    let mut panel =
        Panel::new(70.0, "Latency by percentile, ms", deepest.max(1.0), slowest.max(target.unwrap_or(0.0)));
    let marks = ["0", "50", "90", "99", "99.9", "99.99", "99.999", "99.9999"];
    for (mark, percent) in marks.iter().filter_map(|mark| Some((mark, mark.parse::<f64>().ok()?))) {
        panel.mark(nines(percent / 100.0), mark);
    }
    if let Some(target) = target {
        panel.line([(0.0, target), (panel.right, target)], RED, "5 4");
        panel.svg += &text(panel.x(0.0) + 4.0, panel.y(target) - 5.0, "start", "target");
    }
    if report.found.counts.answered > 0 {
        panel.line(curve.iter().map(|&(quantile, time)| (nines(quantile), time)), BLUE, "none");
    }
    panel.svg
}

fn outcomes(report: &Report) -> String {
    let (slices, step) = (&report.found.timeline, report.found.timeline_step_seconds);
    let tallest = slices.iter().map(Counts::total).max().unwrap_or(0) as f64 / step;
    let seconds = step * slices.len().max(1) as f64;
    let mut panel = Panel::new(530.0, "Requests ended per second", seconds, tallest);
    for (time, label) in ticks(seconds) {
        panel.mark(time, &format!("{label} s"));
    }
    let (mut floors, mut legend) = (vec![0.0; slices.len()], panel.left);
    for (name, colour, count) in OUTCOMES {
        if slices.iter().all(|counts| count(counts) == 0) {
            continue;
        }
        for (index, (counts, floor)) in slices.iter().zip(&mut floors).enumerate() {
            let bottom = panel.y(*floor);
            *floor += count(counts) as f64 / step;
            let (left, top) = (panel.x(index as f64 * step), panel.y(*floor));
            panel.svg += &rectangle(left, top, WIDTH / slices.len() as f64 - 0.6, bottom - top, colour);
        }
        panel.svg += &rectangle(legend, TOP + HEIGHT + 27.0, 10.0, 10.0, colour);
        panel.svg += &text(legend + 14.0, TOP + HEIGHT + 36.0, "start", name);
        legend += 90.0;
    }
    panel.svg
}

/// Axes that run from zero to `right` and to `top`.
struct Panel {
    left: f64,
    right: f64,
    top: f64,
    svg: String,
}

impl Panel {
    fn new(left: f64, title: &str, right: f64, tallest: f64) -> Self {
        let ticks = ticks(if tallest > 0.0 { tallest } else { 1.0 });
        let svg = format!(r#"<text class="panel" x="{left}" y="{}">{title}</text>"#, TOP - 22.0);
        let mut panel = Self { left, right, top: ticks.last().map_or(1.0, |tick| tick.0), svg };
        for (value, label) in ticks {
            let y = panel.y(value);
            panel.svg += &format!(r#"<line x1="{left}" x2="{}" y1="{y:.1}" y2="{y:.1}"/>"#, left + WIDTH);
            panel.svg += &text(left - 6.0, y + 4.0, "end", &label);
        }
        panel
    }

    fn x(&self, value: f64) -> f64 {
        self.left + WIDTH * value / self.right
    }

    fn y(&self, value: f64) -> f64 {
        TOP + HEIGHT * (1.0 - value / self.top)
    }

    fn mark(&mut self, value: f64, label: &str) {
        if value <= self.right * 1.001 {
            self.svg += &text(self.x(value), TOP + HEIGHT + 16.0, "middle", label);
        }
    }

    fn line(&mut self, points: impl IntoIterator<Item = (f64, f64)>, colour: &str, dashes: &str) {
        let points: String =
            points.into_iter().map(|(x, y)| format!("{:.1},{:.1} ", self.x(x), self.y(y))).collect();
        self.svg += &format!(
            r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"/>"#
        );
    }
}

/// A few round values from zero, the last of which is `most` or more.
fn ticks(most: f64) -> Vec<(f64, String)> {
    let power = (most / 6.0).log10().floor();
    let steps = [1.0, 2.0, 5.0, 10.0].map(|factor| factor * 10f64.powf(power));
    let step = steps.into_iter().find(|step| most / step <= 6.0).unwrap_or(most);
    let decimals = -(step.log10() + 1e-9).floor() as usize;
    let values = (0..=(most / step).ceil() as u32).map(|index| f64::from(index) * step);
    values.map(|value| (value, format!("{value:.decimals$}"))).collect()
}

fn text(x: f64, y: f64, anchor: &str, content: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{content}</text>"#)
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!(r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" fill="{colour}"/>"#)
}

fn escape(text: &str) -> String {
    crate::error::printable(text, 50).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
