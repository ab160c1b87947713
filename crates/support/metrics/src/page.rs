//! Writes a page. Samples may come in any order: each family is declared once, and its lines stay together.

use std::fmt::{Display, Write};

use hashlink::LinkedHashMap;

/// Spellings that Prometheus reads alike, and that scripts written for another server may match on.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Plain,
    /// As Python's `prometheus_client`: a histogram's counts end in `.0`.
    Python,
    /// As TensorFlow Serving: a series without labels has empty braces.
    TensorFlow,
}

#[derive(Default)]
pub struct Page {
    dialect: Dialect,
    families: LinkedHashMap<String, Family>,
}

pub struct Family {
    name: String,
    dialect: Dialect,
    pub(crate) text: String,
}

impl Page {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, families: LinkedHashMap::new() }
    }

    /// Declares a family, unless the page has it already. An empty `help` is left out.
    pub fn family(&mut self, name: &str, kind: &str, help: &str) -> &mut Family {
        if !self.has(name) {
            let mut text = if help.is_empty() { String::new() } else { format!("# HELP {name} {help}\n") };
            let _ = writeln!(text, "# TYPE {name} {kind}");
            self.families.insert(name.into(), Family { name: name.into(), dialect: self.dialect, text });
        }
        &mut self.families[name]
    }

    /// A family with one series and no labels.
    pub fn single(&mut self, name: &str, kind: &str, help: &str, value: impl Display) {
        self.family(name, kind, help).sample("", value);
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.families.contains_key(name)
    }

    pub fn into_text(self) -> String {
        self.families.into_iter().map(|(_, family)| family.text).collect()
    }
}

impl Family {
    /// `labels` is empty, or what goes between the braces, as from [`label`] or [`labels`].
    pub fn sample(&mut self, labels: impl Display, value: impl Display) {
        self.line("", labels, value);
    }

    /// `counts` are not cumulative, and have one more than `bounds`, for the rest.
    pub fn histogram(
        &mut self,
        labels: &str,
        bounds: impl IntoIterator<Item: Display>,
        counts: &[u64],
        sum: impl Display,
    ) {
        let comma = if labels.is_empty() { "" } else { "," };
        let fraction = if self.dialect == Dialect::Python { ".0" } else { "" };
        let (mut bounds, mut total) = (bounds.into_iter(), 0);
        for count in counts {
            total += count;
            let bound = bounds.next();
            let bound: &dyn Display = bound.as_ref().map_or(&"+Inf", |bound| bound);
            self.line(
                "_bucket",
                format_args!("{labels}{comma}le=\"{bound}\""),
                format_args!("{total}{fraction}"),
            );
        }
        self.line("_sum", labels, sum);
        self.line("_count", labels, format_args!("{total}{fraction}"));
    }

    fn line(&mut self, suffix: &str, labels: impl Display, value: impl Display) {
        let _ = write!(self.text, "{}{suffix}{{{labels}}}", self.name);
        if self.text.ends_with("{}") && self.dialect != Dialect::TensorFlow {
            self.text.truncate(self.text.len() - 2);
        }
        let _ = writeln!(self.text, " {value}");
    }
}

/// Observations by bucket. The caller keeps the bounds, and gives the same ones each time.
#[derive(Debug, Default, Clone)]
pub struct Histogram {
    /// As [`Family::histogram`] takes them. Empty until the first observation.
    pub counts: Vec<u64>,
    pub sum: f64,
}

impl Histogram {
    pub fn add(&mut self, bounds: &[f64], value: f64, times: u64) {
        self.counts.resize(bounds.len() + 1, 0);
        self.counts[bounds.partition_point(|&bound| bound < value)] += times;
        self.sum += value * times as f64;
    }

    pub fn merge(&mut self, other: &Self) {
        self.counts.resize(self.counts.len().max(other.counts.len()), 0);
        self.counts.iter_mut().zip(&other.counts).for_each(|(count, more)| *count += more);
        self.sum += other.sum;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }
}

/// `name="value"`, whatever the two hold.
pub fn label(name: &str, value: &str) -> String {
    let name: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("{name}=\"{value}\"")
}

pub fn labels(pairs: &[(&str, &str)]) -> String {
    pairs.iter().map(|(name, value)| label(name, value)).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_inside_its_label() {
        assert_eq!(label("a-b", "x\"} 1\n\\"), r#"a_b="x\"} 1\n\\""#);
    }

    #[test]
    fn a_family_is_declared_once_and_its_series_stay_together() {
        let mut page = Page::default();
        for (name, value) in [("b", "1"), ("a", "1"), ("b", "2")] {
            page.family(name, "gauge", "").sample(label("k", value), value);
        }
        assert_eq!(
            page.into_text(),
            "# TYPE b gauge\nb{k=\"1\"} 1\nb{k=\"2\"} 2\n# TYPE a gauge\na{k=\"1\"} 1\n"
        );
    }

    #[test]
    fn buckets_are_cumulative_in_each_dialect() {
        let mut histogram = Histogram::default();
        histogram.add(&[0.5], 0.5, 2);
        histogram.add(&[0.5], 6.0, 1);
        let text = |dialect| {
            let mut page = Page::new(dialect);
            page.family("h", "histogram", "Says.").histogram("", [0.5], &histogram.counts, histogram.sum);
            page.into_text()
        };
        let buckets = "h_bucket{le=\"0.5\"} 2\nh_bucket{le=\"+Inf\"} 3\n";
        assert_eq!(
            text(Dialect::Plain),
            format!("# HELP h Says.\n# TYPE h histogram\n{buckets}h_sum 7\nh_count 3\n")
        );
        assert!(text(Dialect::Python).ends_with("\"} 3.0\nh_sum 7\nh_count 3.0\n"));
        assert!(text(Dialect::TensorFlow).ends_with("h_sum{} 7\nh_count{} 3\n"));
    }
}
