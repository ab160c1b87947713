//! Makes one Prometheus page of those of several sources: a model's workers, or a server's models.
//!
//! Each family is declared once, and equal series are added up. Of those with a timestamp the latest
//! wins: that is how a worker marks a gauge that was set rather than counted. A source may also ask
//! for a family's least or greatest value, with the comment `# MERGE name min` or `max`.
//!
//! Prometheus takes any fall of a counter for a reset to zero, and counts what is left over again. So
//! what a source last gave for a counter, histogram or summary stays in the total once it has gone.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use hashlink::LinkedHashMap;

use crate::Page;

#[derive(Default)]
pub struct Aggregate {
    families: BTreeMap<String, Family>,
    max_orphans: usize,
}

#[derive(Default)]
struct Family {
    help: Option<String>,
    kind: Option<String>,
    merge: Option<String>,
    /// In the order first seen, which keeps a histogram's buckets rising.
    series: LinkedHashMap<String, Series>,
}

#[derive(Default)]
struct Series {
    samples: Vec<Sample>,
    /// From sources that no longer give it.
    carried: f64,
}

#[derive(Clone, Copy)]
struct Sample {
    source: u64,
    value: f64,
    time: Option<i64>,
}

impl Aggregate {
    /// Keeps up to this many series whose sources have all gone, for their replacements to carry on.
    pub fn keeping_orphans(max_orphans: usize) -> Self {
        Self { max_orphans, ..Self::default() }
    }

    /// Takes the page of every source there now is. An id is never that of an earlier source.
    pub fn update<'a>(&mut self, pages: impl Iterator<Item = (u64, &'a str)>) {
        let (earlier, mut sources) = (std::mem::take(&mut self.families), HashSet::new());
        for (source, page) in pages {
            sources.insert(source);
            self.read(source, page);
        }
        let mut room = self.max_orphans;
        for (name, family) in earlier {
            self.carry_over(name, family, &sources, &mut room);
        }
    }

    fn read(&mut self, source: u64, page: &str) {
        let mut declared = "";
        for line in page.lines().map(str::trim_start) {
            if let Some(comment) = line.strip_prefix('#') {
                let mut words = comment.trim_start().splitn(3, ' ');
                if let (Some(word @ ("HELP" | "TYPE" | "MERGE")), Some(name)) = (words.next(), words.next()) {
                    declared = name;
                    let family = self.families.entry(name.to_owned()).or_default();
                    let field = match word {
                        "HELP" => &mut family.help,
                        "TYPE" => &mut family.kind,
                        _ => &mut family.merge,
                    };
                    field.get_or_insert_with(|| words.next().unwrap_or_default().trim_end().to_owned());
                }
            } else if let Some((series, sample)) = parse_sample(source, line) {
                let name = name_of(series);
                let is_part = |suffix| ["", "_bucket", "_sum", "_count", "_total"].contains(&suffix);
                let name = if name.strip_prefix(declared).is_some_and(is_part) { declared } else { name };
                let family = self.families.entry(name.to_owned()).or_default();
                family.series_mut(series).samples.push(sample);
            }
        }
    }

    fn carry_over(&mut self, name: String, earlier: Family, sources: &HashSet<u64>, room: &mut usize) {
        let Family { help, kind, series, .. } = earlier;
        let is_same_kind = self.families.get(&name).is_none_or(|family| family.kind == kind);
        if !is_same_kind || !matches!(kind.as_deref(), Some("counter" | "histogram" | "summary")) {
            return;
        }
        let is_quantile = |key: &str| kind.as_deref() == Some("summary") && name_of(key) == name;
        let mut orphans = Vec::new();
        for (key, Series { samples, carried }) in series.into_iter().filter(|(key, _)| !is_quantile(key)) {
            let present = self.families.get_mut(&name).and_then(|family| family.series.get_mut(&key));
            let is_given = |source| present.iter().flat_map(|it| &it.samples).any(|it| it.source == source);
            let carried =
                carried + samples.iter().filter(|it| !is_given(it.source)).map(|it| it.value).sum::<f64>();
            // A series that running sources have dropped was deleted by the model's own code.
            let is_orphan = samples.is_empty() || samples.iter().any(|it| !sources.contains(&it.source));
            match present {
                Some(present) => present.carried = carried,
                None if is_orphan => orphans.push((key, Series { samples: Vec::new(), carried })),
                None => {}
            }
        }
        // All of a family's or none, since half of a histogram would be malformed.
        if let Some(left) = room.checked_sub(orphans.len()).filter(|_| !orphans.is_empty()) {
            *room = left;
            let family = self.families.entry(name).or_insert(Family { help, kind, ..Family::default() });
            family.series.extend(orphans);
        }
    }

    /// With its timestamps and `MERGE` comments, as a source of another aggregate.
    pub fn text(&self) -> String {
        let mut page = Page::default();
        self.write(&mut page, true);
        page.into_text()
    }

    /// For Prometheus. A family that `page` already has is left out.
    pub fn append_to(&self, page: &mut Page) {
        self.write(page, false);
    }

    fn write(&self, page: &mut Page, is_source: bool) {
        for (name, family) in &self.families {
            if page.has(name) {
                continue;
            }
            let kind = family.kind.as_deref().unwrap_or("untyped");
            let text = &mut page.family(name, kind, family.help.as_deref().unwrap_or_default()).text;
            if let Some(merge) = family.merge.as_ref().filter(|_| is_source) {
                let _ = writeln!(text, "# MERGE {name} {merge}");
            }
            for (key, series) in &family.series {
                let (value, time) = series.total(family.merge.as_deref());
                let _ = match value.is_infinite() {
                    true => write!(text, "{key} {}Inf", if value > 0.0 { '+' } else { '-' }),
                    false => write!(text, "{key} {value}"),
                };
                let _ = match time.filter(|_| is_source) {
                    Some(time) => writeln!(text, " {time}"),
                    None => writeln!(text),
                };
            }
        }
    }
}

impl Family {
    /// Unlike `entry`, it leaves a known series in its place.
    fn series_mut(&mut self, key: &str) -> &mut Series {
        match self.series.entry(key.to_owned()) {
            hashlink::linked_hash_map::Entry::Occupied(known) => known.into_mut(),
            hashlink::linked_hash_map::Entry::Vacant(new) => new.insert(Series::default()),
        }
    }
}

impl Series {
    fn total(&self, merge: Option<&str>) -> (f64, Option<i64>) {
        let values = self.samples.iter().map(|sample| sample.value);
        match (merge, self.samples.iter().max_by_key(|sample| sample.time)) {
            (Some("min"), _) => (values.fold(f64::NAN, f64::min), None),
            (Some("max"), _) => (values.fold(f64::NAN, f64::max), None),
            (_, Some(latest)) if latest.time.is_some() => (latest.value, latest.time),
            _ => (self.carried + values.sum::<f64>(), None),
        }
    }
}

fn name_of(series: &str) -> &str {
    series.split('{').next().unwrap_or(series)
}

fn parse_sample(source: u64, line: &str) -> Option<(&str, Sample)> {
    let (series, numbers) = line.split_at(line.rfind('}').map(|brace| brace + 1).or_else(|| line.find(' '))?);
    let mut numbers = numbers.split_whitespace();
    let value = numbers.next()?.parse().ok()?;
    Some((series, Sample { source, value, time: numbers.next().and_then(|time| time.parse().ok()) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(aggregate: &mut Aggregate, pages: &[(u64, &str)]) -> String {
        aggregate.update(pages.iter().copied());
        let mut page = Page::default();
        aggregate.append_to(&mut page);
        page.into_text().lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("; ")
    }

    #[test]
    fn families_are_declared_once_and_equal_series_are_added() {
        let first = "# HELP a Says.\n# TYPE a counter\na{k=\"x } y\"} 1\nb +Inf\nours 9\n";
        let second = "# HELP a Says.\n# TYPE a counter\na{k=\"z\"} 1\na{k=\"x } y\"} 2.5\nnot a sample\n";
        let mut aggregate = Aggregate::default();
        aggregate.update([(1, first), (2, second)].into_iter());
        let mut page = Page::default();
        page.single("ours", "gauge", "", 1);
        aggregate.append_to(&mut page);
        assert_eq!(
            page.into_text(),
            "# TYPE ours gauge\nours 1\n# HELP a Says.\n# TYPE a counter\na{k=\"x } y\"} 3.5\na{k=\"z\"} 1\n# TYPE b untyped\nb +Inf\n"
        );
    }

    #[test]
    fn the_latest_setting_of_a_gauge_wins_also_through_two_aggregates() {
        let mut workers = Aggregate::default();
        workers.update([(1, "g 0"), (2, "g 7 2000"), (3, "g 5 1000")].into_iter());
        assert_eq!(values(&mut Aggregate::default(), &[(1, &workers.text()), (2, "g 3 1500")]), "g 7");
    }

    #[test]
    fn what_a_source_counted_outlasts_it_and_what_it_gauged_does_not() {
        let page = "# TYPE g gauge\ng 2\n# TYPE s summary\ns{quantile=\"0.5\"} 9\ns_count 4\n";
        let mut aggregate = Aggregate::keeping_orphans(10);
        assert_eq!(values(&mut aggregate, &[(1, page)]), "g 2; s{quantile=\"0.5\"} 9; s_count 4");
        assert_eq!(values(&mut aggregate, &[]), "s_count 4");
        assert_eq!(values(&mut aggregate, &[(2, "")]), "s_count 4");
        assert_eq!(values(&mut aggregate, &[(2, page)]), "g 2; s{quantile=\"0.5\"} 9; s_count 8");
        assert_eq!(values(&mut aggregate, &[(2, "")]), "", "a running source deleted it");
    }

    #[test]
    fn orphans_are_bounded() {
        let mut aggregate = Aggregate::keeping_orphans(3);
        for source in 0..20 {
            let page = format!("# TYPE n counter\nn{{pid=\"{source}\"}} 1\n");
            assert!(values(&mut aggregate, &[(source, &page)]).split("; ").count() <= 4);
        }
    }

    #[test]
    fn a_total_is_all_that_was_reported_however_sources_come_and_go() {
        let (mut random, mut aggregate) = (fastrand::Rng::with_seed(17), Aggregate::keeping_orphans(1));
        let (mut sources, mut total) = (vec![(0, 0)], 0);
        for id in 1..2000 {
            sources.retain(|_| id == 1 || random.u8(..10) > 0);
            sources.extend((random.u8(..4) == 0).then_some((id, 0)));
            for (_, count) in &mut sources {
                let more = random.u64(..5);
                (*count, total) = (*count + more, total + more);
            }
            let page = |&(id, count)| (id, format!("# TYPE n counter\nn {count}\n"));
            let pages: Vec<_> = sources.iter().map(page).collect();
            let pages: Vec<_> = pages.iter().map(|(id, text)| (*id, text.as_str())).collect();
            assert_eq!(values(&mut aggregate, &pages), format!("n {total}"));
        }
    }
}
