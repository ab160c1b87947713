//! Joins the metrics that models keep themselves into one valid page.
//!
//! Prometheus refuses a page that declares a family twice, and two models, or two versions of one,
//! often declare the same. So families are merged, and series that are the same are added up.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;

#[derive(Default)]
struct Family<'a> {
    help: Option<&'a str>,
    kind: Option<&'a str>,
    /// In the order first seen, which keeps a histogram's buckets rising.
    series: Vec<(&'a str, f64)>,
    positions: HashMap<&'a str, usize>,
}

/// A family that `page` already has is left out: a model cannot overwrite the server's metrics.
pub fn append(page: &mut String, texts: &[String]) {
    let mut families = BTreeMap::new();
    texts.iter().for_each(|text| read(text, &mut families));
    if families.is_empty() {
        return;
    }
    let declared = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let taken: HashSet<_> = declared.collect();
    families.retain(|name, _| !taken.contains(name));
    for (name, family) in families {
        for line in family.help.into_iter().chain(family.kind) {
            let _ = writeln!(page, "{line}");
        }
        if family.kind.is_none() {
            let _ = writeln!(page, "# TYPE {name} untyped");
        }
        for (series, value) in family.series {
            let _ = match value.is_infinite() {
                true => writeln!(page, "{series} {}Inf", if value > 0.0 { '+' } else { '-' }),
                false => writeln!(page, "{series} {value}"),
            };
        }
    }
}

fn read<'a>(text: &'a str, families: &mut BTreeMap<&'a str, Family<'a>>) {
    let mut current = "";
    for line in text.lines() {
        let mut words = line.split(' ');
        if line.starts_with('#') {
            if let (Some(word @ ("HELP" | "TYPE")), Some(name)) = (words.nth(1), words.next()) {
                current = name;
                let family = families.entry(name).or_default();
                if word == "HELP" { &mut family.help } else { &mut family.kind }.get_or_insert(line);
            }
            continue;
        }
        let Some(end) = line.rfind('}').map(|brace| brace + 1).or_else(|| line.find(' ')) else { continue };
        let (series, rest) = line.split_at(end);
        let Some(Ok(value)) = rest.split_whitespace().next().map(str::parse::<f64>) else { continue };
        let name = series.split('{').next().unwrap_or(series);
        let is_part = |suffix| ["", "_bucket", "_sum", "_count", "_total"].contains(&suffix);
        let family =
            families.entry(if name.strip_prefix(current).is_some_and(is_part) { current } else { name });
        let Family { series: all, positions, .. } = family.or_default();
        match *positions.entry(series).or_insert(all.len()) {
            known if known < all.len() => all[known].1 += value,
            _ => all.push((series, value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn families_are_declared_once_and_equal_series_are_added() {
        let text = |label: &str| {
            format!("# HELP n Calls\n# TYPE n counter\nn{{a=\"{label}\"}} 2\nours 9\nbad line\n")
        };
        let mut page = "# TYPE ours gauge\nours 1\n".to_owned();
        append(&mut page, &[text("x } y"), text("z"), text("z")]);
        let merged = "# HELP n Calls\n# TYPE n counter\nn{a=\"x } y\"} 2\nn{a=\"z\"} 4\n";
        assert_eq!(page, format!("# TYPE ours gauge\nours 1\n{merged}"));
    }
}
