//! Matches a table's heading to the model's columns.

use foldhash::HashMap;
use infermux_tensor::schema::Schema;

use crate::batch::{BadRows, Batch};
use crate::error::{listed, quoted};
use crate::options::Setting;
use crate::plan::Plan;
use crate::{Layout, ReadOptions, Result, Source, TableError};

#[derive(Debug)]
pub(crate) struct Binding {
    pub plan: Plan,
    /// The table's place and the model's, for each column that the model reads.
    pub sources: Vec<(usize, usize)>,
    /// The model's optional columns that the table lacks.
    pub absent: Vec<usize>,
    /// The table's place for each kept column.
    pub kept: Vec<usize>,
    /// What was assumed.
    pub notes: Vec<String>,
    /// Only for a preview.
    names: Names,
}

/// What a table calls its columns.
#[derive(Debug, Clone, Default)]
pub(crate) struct Names {
    /// By the model's places.
    pub read: Vec<String>,
    pub unread: Vec<String>,
}

impl Binding {
    /// A batch whose absent columns are set once, for all its rows.
    pub fn batch<'a>(&'a self, options: &'a ReadOptions, bad_rows: BadRows) -> Result<Batch<'a>> {
        let mut batch = Batch::new(&self.plan, options, bad_rows);
        batch.rows.heading = self.names.clone();
        self.absent.iter().try_for_each(|&place| batch.set_absent(place))?;
        Ok(batch)
    }
}

/// Spreadsheets change letter case, and LightGBM stores a space as an underscore.
pub(crate) fn normalised(name: &str) -> String {
    name.trim().to_lowercase().replace(' ', "_")
}

/// Whether `given` is likely meant as `name`.
pub(crate) fn is_misspelling(given: &str, name: &str) -> bool {
    let allowed = name.len().div_ceil(5).min(2);
    given.len().abs_diff(name.len()) <= allowed + 1
        && strsim::osa_distance(&normalised(given), &normalised(name)) <= allowed
}

pub(crate) fn misspelt(given: &str, name: &str) -> TableError {
    let (given, name) = (quoted(given), quoted(name));
    TableError::new(format!("{given} is not a column of the model, but looks like {name}, which is absent"))
        .with_hint(format!("rename it, or add {name} with no value"))
}

struct Heading<'a> {
    names: &'a [String],
    places: HashMap<String, Vec<usize>>,
}

impl<'a> Heading<'a> {
    fn new(names: &'a [String]) -> Self {
        let mut places: HashMap<_, Vec<_>> = HashMap::default();
        names
            .iter()
            .enumerate()
            .for_each(|(place, name)| places.entry(normalised(name)).or_default().push(place));
        Self { names, places }
    }

    fn alike(&self, name: &str) -> &[usize] {
        self.places.get(&normalised(name)).map_or(&[], Vec::as_slice)
    }

    /// The exact name wins. Another spelling counts unless it is exactly another of the model's columns.
    fn find(&self, name: &str, schema: Option<&Schema>) -> Result<Option<usize>> {
        let spelling = |place: &usize| self.names[*place].trim();
        let is_free =
            |place: &usize| schema.is_none_or(|it| it.place_of(spelling(place).as_bytes()).is_none());
        let mut found: Vec<_> =
            self.alike(name).iter().copied().filter(|it| spelling(it) == name.trim()).collect();
        if found.is_empty() {
            found.extend(self.alike(name).iter().copied().filter(is_free));
        }
        match found[..] {
            [_, _, ..] => Err(TableError::new(format!("more than one column is headed {}", quoted(name)))),
            _ => Ok(found.pop()),
        }
    }

    fn absent(&self, name: &str) -> String {
        format!("no column is headed {}; the table has {}", quoted(name), listed(self.names))
    }
}

/// `names` is empty if the table has no heading. `used` are the places of the columns that hold anything.
pub(crate) fn bind(
    layout: &Layout,
    names: &[String],
    used: &[usize],
    options: &ReadOptions,
) -> Result<Binding> {
    let mut binding = match_columns(layout, names, used, options)?;
    if options.source == Source::Console && !names.is_empty() {
        let mut left: Vec<_> = names.iter().map(|name| Some(name.trim().to_owned())).collect();
        let mut read = vec![String::new(); binding.plan.width()];
        for &(source, place) in &binding.sources {
            read[place] = left[source].take().unwrap_or_default();
        }
        binding.names = Names { read, unread: used.iter().filter_map(|&place| left[place].take()).collect() };
    }
    Ok(binding)
}

fn match_columns(
    layout: &Layout,
    names: &[String],
    used: &[usize],
    options: &ReadOptions,
) -> Result<Binding> {
    layout.check_categories()?;
    let heading = Heading::new(names);
    let keep = |name: &String| heading.find(name, None)?.ok_or_else(|| TableError::new(heading.absent(name)));
    let kept = options.keep.iter().map(keep).collect::<Result<Vec<_>>>()?;
    if (!names.is_empty() || !options.columns.is_empty())
        && let Some(plan) = layout.plan_by_name(|name| !heading.alike(name).is_empty(), options)?
    {
        return by_name(&heading, plan, kept, options);
    }

    let (mut used, mut notes) = (used.to_vec(), Vec::new());
    let is_index = |order: usize, place: usize| match names.get(place).map(|name| name.trim()) {
        Some("" | "Unnamed: 0") => order == 0,
        name => name.is_some_and(|name| name.starts_with("__index_level_")),
    };
    if let Some(order) = (0..used.len()).find(|&order| used.len() > 1 && is_index(order, used[order])) {
        notes.push(format!("skipped column {}, as pandas' index", used.remove(order) + 1));
    }
    if !takes_exactly(layout, used.len()) {
        used.retain(|place| !kept.contains(place));
    }
    let plan = layout.plan_by_position(used.len(), options).map_err(|error| match error.hint() {
        None => error.with_hint(format!("choose them with {}", options.spell(Setting::Columns))),
        Some(_) => error,
    })?;
    if !names.is_empty() && used.len() > 1 {
        let order = listed(used.iter().filter_map(|&place| names.get(place)));
        let columns = options.spell(Setting::Columns);
        notes.push(format!("columns are sent in the file's order ({order}); {columns} sets another"));
    }
    let sources = used.into_iter().zip(0..).collect();
    Ok(Binding { plan, sources, absent: Vec::new(), kept, notes, names: Names::default() })
}

/// Whether a row has room for `width` cells, and not for one less.
fn takes_exactly(layout: &Layout, width: usize) -> bool {
    let fits = |width| layout.lone().is_some_and(|input| input.shape_by_row(1, width).is_some());
    match layout.schema() {
        Some(schema) => schema.columns().len() == width,
        None => fits(width) && !fits(width.saturating_sub(1)),
    }
}

fn by_name(heading: &Heading<'_>, plan: Plan, kept: Vec<usize>, options: &ReadOptions) -> Result<Binding> {
    let schema = &*plan.schema;
    let (mut sources, mut absent) = (Vec::new(), Vec::new());
    for (place, column) in schema.columns().iter().enumerate().filter(|(_, column)| !column.unread) {
        let name = schema.input_name(place);
        match heading.find(name, Some(schema))? {
            Some(source) => sources.push((source, place)),
            None if column.optional => absent.push(place),
            None if !options.columns.is_empty() => return Err(TableError::new(heading.absent(name))),
            None => {
                let own = listed((0..schema.columns().len()).map(|place| schema.input_name(place)));
                let error = TableError::new(format!("{}, and the model has {own}", heading.absent(name)));
                let columns = options.spell(Setting::Columns);
                return Err(error
                    .with_hint(format!("use the model's names, or list yours in its order with {columns}")));
            }
        }
    }
    for name in absent.iter().map(|&place| schema.input_name(place)) {
        let is_extra = |place: usize| {
            schema.place_of(heading.names[place].trim().as_bytes()).is_none()
                && sources.iter().all(|(source, _)| *source != place)
        };
        let is_suspect =
            |place: &usize| is_misspelling(heading.names[*place].trim(), name) && is_extra(*place);
        if let Some(place) = (0..heading.names.len()).find(is_suspect) {
            return Err(misspelt(&heading.names[place], name));
        }
    }
    Ok(Binding { plan, sources, absent, kept, notes: Vec::new(), names: Names::default() })
}
