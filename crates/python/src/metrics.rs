//! Makes one page of the Prometheus texts of a model's workers.
//!
//! Series are added up, except those with a timestamp, where the latest wins: that is how a worker
//! marks a gauge that was set rather than counted.

use std::fmt::Write;

use hashlink::LinkedHashMap;

#[derive(Default)]
struct Family<'a> {
    comments: Vec<&'a str>,
    series: LinkedHashMap<&'a str, Sample>,
}

#[derive(Clone, Copy)]
struct Sample {
    value: f64,
    time: Option<i64>,
}

pub fn merge<'a>(pages: impl Iterator<Item = &'a str>) -> String {
    let mut families: Vec<(&str, Family)> = Vec::new();
    for page in pages {
        let mut current = None;
        for line in page.lines().map(str::trim) {
            if let Some(comment) = line.strip_prefix("# HELP ").or_else(|| line.strip_prefix("# TYPE ")) {
                let index =
                    *current.insert(place_of(&mut families, comment.split(' ').next().unwrap_or_default()));
                let comments = &mut families[index].1.comments;
                if !comments.iter().any(|known| known[..6] == line[..6]) {
                    comments.push(line);
                }
            } else if let Some((series, sample)) = parse_sample(line) {
                let index = *current.get_or_insert_with(|| place_of(&mut families, ""));
                add(&mut families[index].1.series, series, sample);
            }
        }
    }
    let mut text = String::new();
    for (_, family) in families {
        family.comments.iter().for_each(|comment| text.extend([comment, "\n"]));
        for (series, Sample { value, .. }) in family.series {
            let sign = if value == f64::INFINITY { "+" } else { "" };
            writeln!(text, "{series} {sign}{}", value.to_string().replace("inf", "Inf")).ok();
        }
    }
    text
}

fn place_of<'a>(families: &mut Vec<(&'a str, Family<'a>)>, name: &'a str) -> usize {
    families.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
        families.push((name, Family::default()));
        families.len() - 1
    })
}

fn parse_sample(line: &str) -> Option<(&str, Sample)> {
    if line.starts_with('#') {
        return None;
    }
    let (series, numbers) = line.split_at(line.rfind('}').map(|brace| brace + 1).or_else(|| line.find(' '))?);
    let mut numbers = numbers.split_whitespace();
    let value = numbers.next()?.parse().ok()?;
    Some((series, Sample { value, time: numbers.next().and_then(|time| time.parse().ok()) }))
}

fn add<'a>(all: &mut LinkedHashMap<&'a str, Sample>, series: &'a str, sample: Sample) {
    let Some(known) = all.get_mut(series) else {
        all.insert(series, sample);
        return;
    };
    let is_moment = series.split('{').next().is_some_and(|name| name.ends_with("_created"));
    if sample.time > known.time {
        *known = sample;
    } else if known.time.is_none() && !is_moment {
        known.value += sample.value;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_add_up_and_families_stay_together() {
        let first = "# HELP a Says.\n# TYPE a counter\na{k=\"x } y\"} 1\n# TYPE b gauge\nb +Inf\n";
        let second = "# HELP a Says.\n# TYPE a counter\na{k=\"x } y\"} 2.5\na{k=\"z\"} 1\nnot a sample\n";
        let expected =
            "# HELP a Says.\n# TYPE a counter\na{k=\"x } y\"} 3.5\na{k=\"z\"} 1\n# TYPE b gauge\nb +Inf\n";
        assert_eq!(merge([first, second].into_iter()), expected);
    }

    #[test]
    fn the_latest_setting_of_a_gauge_wins() {
        assert_eq!(merge(["g 0", "g 7 2000", "g 5 1000", "g 1"].into_iter()), "g 7\n");
    }
}
