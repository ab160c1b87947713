//! Prometheus's text format.

use std::fmt::{Display, Write};

#[derive(Default)]
pub struct Page(pub String);

impl Page {
    pub fn family(&mut self, name: &str, kind: &str, help: &str) {
        let _ = write!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}\n");
    }

    /// `labels` is empty, or what goes between the braces.
    pub fn sample(&mut self, name: impl Display, labels: impl Display, value: impl Display) {
        let _ = write!(self.0, "{name}{{{labels}}}");
        if self.0.ends_with("{}") {
            self.0.truncate(self.0.len() - 2);
        }
        let _ = writeln!(self.0, " {value}");
    }

    pub fn single(&mut self, name: &str, kind: &str, help: &str, value: impl Display) {
        self.family(name, kind, help);
        self.sample(name, "", value);
    }

    /// `counts` are not cumulative, and have one more than `bounds`, for the rest.
    pub fn histogram(&mut self, name: &str, labels: &str, bounds: &[f64], counts: &[u64], sum: f64) {
        let mut total = 0;
        for (index, count) in counts.iter().enumerate() {
            total += count;
            let bound: &dyn Display = bounds.get(index).map_or(&"+Inf", |bound| bound);
            self.sample(format_args!("{name}_bucket"), format_args!("{labels},le=\"{bound}\""), total);
        }
        self.sample(format_args!("{name}_sum"), labels, sum);
        self.sample(format_args!("{name}_count"), labels, total);
    }
}

/// `name="value"`, whatever the two hold.
pub fn label(name: &str, value: &str) -> String {
    let name: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("{name}=\"{value}\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_inside_its_label() {
        assert_eq!(label("a-b", "x\"} 1\n\\"), r#"a_b="x\"} 1\n\\""#);
    }

    #[test]
    fn histogram_buckets_are_cumulative() {
        let mut page = Page::default();
        page.histogram("h", "a=\"b\"", &[0.5], &[2, 1], 7.0);
        let buckets = "h_bucket{a=\"b\",le=\"0.5\"} 2\nh_bucket{a=\"b\",le=\"+Inf\"} 3\n";
        assert_eq!(page.0, format!("{buckets}h_sum{{a=\"b\"}} 7\nh_count{{a=\"b\"}} 3\n"));
    }
}
