//! The names of a LightGBM model's features, and which of them its pandas categories belong to.
//!
//! The file has the lists of categories in the order of their columns, but without names. An unordered
//! category is marked as a categorical feature. An ordered one is not, and shows only as a feature whose
//! range fits its codes. `lightgbm_categories.py` decides in the same way for a pickled model.

use infermux_tensor::schema::{Category, Column, ColumnType};

use super::{Block, cut_short};
use crate::files::{Options, ReadError, Result, not_covered};

/// Bounds the search, which tries each list at each feature.
const MOST_PAIRS: usize = 1 << 24;

pub fn read(header: &Block<'_>, footer: &str, features: usize, options: Options<'_>) -> Result<Vec<Column>> {
    let names: Vec<String> = header.exactly(features, "feature_names")?;
    let is_unnamed = names.iter().enumerate().all(|(place, name)| *name == format!("Column_{place}"));
    let column =
        |name: String| Column::new(if is_unnamed { String::new() } else { name }, ColumnType::Number);
    let mut columns: Vec<_> = names.into_iter().map(column).collect();

    let after = |prefix| footer.lines().find_map(|line| line.strip_prefix(prefix));
    let Some(json) = after("pandas_categorical:").filter(|_| !options.takes_codes) else {
        // Without its last line, a model would take its categories for their codes.
        let is_cut = footer.contains("\nparameters:") && !footer.contains("\nend of parameters");
        return if is_cut { Err(cut_short()) } else { Ok(columns) };
    };
    let lists: Option<Vec<Vec<Category>>> =
        serde_json::from_str(json).map_err(|error| match error.is_eof() {
            true => cut_short(),
            false => not_covered("categories that are not texts, numbers or booleans"),
        })?;
    let lists = lists.unwrap_or_default();
    if lists.len().saturating_mul(features) > MOST_PAIRS {
        return Err(not_covered(format!("{} categorical columns among {features}", lists.len())));
    }
    let mut is_marked = vec![false; features];
    for place in after("[categorical_feature: ").unwrap_or_default().trim_end_matches(']').split(',') {
        if let Some(mark) = place.parse().ok().and_then(|place: usize| is_marked.get_mut(place)) {
            *mark = true;
        }
    }
    let spans: Vec<String> = header.exactly(features, "feature_infos")?;
    let declared =
        options.settings.map(|settings| settings.declared_categories(&columns)).unwrap_or_default();
    let found = spans
        .iter()
        .enumerate()
        .map(|(place, span)| Feature::new(span, declared.contains(&place), is_marked[place]));
    let places = find_places(&lists, &found.collect::<Vec<_>>()).ok_or(ReadError::Invalid {
        cause: "the LightGBM model does not say which columns its pandas categories belong to".into(),
        hint: r#"name them in the settings file, as in `schema = [{ name = "COLUMN", type = "category" }]`"#,
    })?;
    for (place, categories) in places.into_iter().zip(lists) {
        let column = &mut columns[place];
        (column.kind, column.categories, column.ordered) =
            (ColumnType::Category, categories, !is_marked[place]);
    }
    Ok(columns)
}

struct Feature {
    /// The fewest categories whose codes could give its values. `None` if those are no codes.
    least_categories: Option<usize>,
    /// Whether its values are a range that starts at 0.
    starts_at_zero: bool,
    is_declared: bool,
    is_marked: bool,
}

impl Feature {
    /// `span` is `[least:greatest]`, a categorical feature's values, or `none` for a feature of no use.
    fn new(span: &str, is_declared: bool, is_marked: bool) -> Self {
        let least = if span.starts_with('[') { 0.0 } else { -1.0 };
        let widen = |count: usize, text: &str| {
            let code = text.parse::<f64>().ok().filter(|code| code.fract() == 0.0 && *code >= least)?;
            Some(count.max((code + 1.0) as usize))
        };
        let least_categories = if span == "none" {
            Some(0)
        } else {
            span.trim_matches(['[', ']']).split(':').try_fold(0, widen)
        };
        Self { least_categories, starts_at_zero: span.starts_with("[0:"), is_declared, is_marked }
    }
}

/// The best way to give places to the first few lists.
#[derive(Clone, Copy)]
struct Match {
    /// How many places are declared categories, are marked as categorical, and span exactly their texts' codes.
    score: [usize; 3],
    /// An index into the choices, for the last of its places.
    last: Option<usize>,
    is_tied: bool,
}

/// `None` if there is no way, or no one best way.
fn find_places(lists: &[Vec<Category>], features: &[Feature]) -> Option<Vec<usize>> {
    let has_text = |list: &Vec<_>| list.iter().any(|category| matches!(category, Category::Text(_)));
    let has_text: Vec<_> = lists.iter().map(has_text).collect();
    let mut best = vec![None; lists.len() + 1];
    best[0] = Some(Match { score: [0; 3], last: None, is_tied: false });
    // Each is a place, and the choice before it.
    let mut choices: Vec<(usize, Option<usize>)> = Vec::new();
    for (place, feature) in features.iter().enumerate() {
        for (count, list) in lists.iter().enumerate().rev() {
            let fits = feature.least_categories.is_some_and(|least| least <= list.len());
            let Some(before): Option<Match> = best[count].filter(|_| fits) else { continue };
            // A wrong choice for texts has every request refused; one for numbers would go unnoticed.
            let is_exact =
                has_text[count] && feature.starts_at_zero && feature.least_categories == Some(list.len());
            let gains = [feature.is_declared, feature.is_marked, is_exact];
            let score: [usize; 3] = std::array::from_fn(|part| before.score[part] + usize::from(gains[part]));
            match &mut best[count + 1] {
                Some(rival) if score <= rival.score => rival.is_tied |= score == rival.score,
                rival => {
                    *rival = Some(Match { score, last: Some(choices.len()), is_tied: before.is_tied });
                    choices.push((place, before.last));
                }
            }
        }
    }
    let found = best[lists.len()].filter(|found| !found.is_tied)?;
    let chosen = std::iter::successors(found.last, |&choice| choices[choice].1);
    let mut places: Vec<_> = chosen.map(|choice| choices[choice].0).collect();
    places.reverse();
    // `categorical_feature` can mark a plain column of integers, and leave out the one that the list is for.
    let is_doubtful = |count: usize| {
        let (chosen, list) = (&features[places[count]], &lists[count]);
        let counts = chosen.least_categories..=Some(list.len());
        let is_rival = |it: &Feature| it.starts_at_zero && counts.contains(&it.least_categories);
        let start = count.checked_sub(1).map_or(0, |before| places[before] + 1);
        let end = places.get(count + 1).copied().unwrap_or(features.len());
        !(has_text[count] || chosen.is_declared || is_own_codes(list))
            && (start..end).any(|place| place != places[count] && is_rival(&features[place]))
    };
    if (0..places.len()).any(is_doubtful) { None } else { Some(places) }
}

/// Whether each category equals its code, so that the trees get the same numbers whichever column it is for.
fn is_own_codes(list: &[Category]) -> bool {
    list.iter().zip(0u32..).all(|(category, code)| match *category {
        Category::Boolean(value) => u32::from(value) == code,
        Category::Integer(value) => value == i64::from(code),
        Category::Number(value) => value == f64::from(code),
        Category::Text(_) => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_does_not_outweigh_a_column_that_spans_the_codes() {
        let places = |first: i64, marked, other, is_declared| {
            let lists = [(first..first + 5).map(Category::Integer).collect::<Vec<_>>()];
            find_places(&lists, &[Feature::new(marked, false, true), Feature::new(other, is_declared, false)])
        };
        for marked in ["-1:0:1:2", "-1:0:1:2:3:4"] {
            assert_eq!(places(1, marked, "[0:4]", false), None);
            assert_eq!(places(1, marked, "[0:4]", true), Some(vec![1]));
            assert_eq!(places(1, marked, "[0:1]", false), Some(vec![0]));
            assert_eq!(places(0, marked, "[0:4]", false), Some(vec![0]));
        }
    }
}
