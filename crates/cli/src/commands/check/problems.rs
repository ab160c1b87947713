//! What is wrong, where, and how to fix it.

use std::path::Path;

use infermux_engine::config::{Finding, Review};
use infermux_engine::{Diagnosis, Error, VersionStatus, read_config_file};
use infermux_wire::text::Position;
use serde::Serialize;

use super::report::Report;
use crate::runtimes::Runtimes;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    /// It leaves the exit status at 0.
    Warning,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub severity: Severity,
    pub model: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub column: Option<u32>,
    pub message: String,
    pub fix: Option<String>,
}

impl Problem {
    pub fn error(error: &Error) -> Self {
        // A worker's error has its hint in its message.
        let problem = Self::warning(error.message());
        Self { severity: Severity::Error, fix: error.hint().map(Into::into).or(problem.fix), ..problem }
    }

    pub fn warning(text: &str) -> Self {
        let (message, fix) =
            text.split_once("; hint: ").map_or((text, None), |(text, fix)| (text, Some(fix)));
        Self {
            severity: Severity::Warning,
            model: None,
            file: None,
            line: None,
            column: None,
            message: message.into(),
            fix: fix.map(Into::into),
        }
    }

    pub fn of(self, model: &str) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    pub fn at(self, file: &Path, position: Option<Position>) -> Self {
        let (line, column) = position.map(|position| (position.line, position.column)).unzip();
        Self { file: Some(file.display().to_string()), line, column, ..self }
    }

    /// `FILE:LINE:COLUMN`, as far as it is known.
    pub fn place(&self) -> Option<String> {
        let position = self.line.zip(self.column).map(|(line, column)| format!(":{line}:{column}"));
        Some(self.file.clone()? + &position.unwrap_or_default())
    }

    /// Whether `self` says what `other` does, with at most a place or a subject in front.
    pub fn repeats(&self, other: &Self) -> bool {
        match other.place() {
            Some(place) if self.message == format!("{place}: {}", other.message) => true,
            _ => self.line.is_none() && self.message == other.message,
        }
    }
}

/// Checks a configuration file alone. Skips what depends on the folder's name, the model's files, and this
/// machine.
pub fn of_lone_config(path: &Path, report: &mut Report) {
    let review = match read_config_file(path) {
        Ok(bytes) => Review::of(&bytes),
        Err(error) => return report.add(Problem::error(&error)),
    };
    let errors = review.findings.iter().map(|it| Problem::error(&it.error).at(path, it.position));
    let formats: Vec<_> = Runtimes::default().build().iter().flat_map(|it| it.formats()).copied().collect();
    let warnings = review.warnings(&formats);
    let warnings = warnings.iter().map(|text| Problem::warning(text).at(path, review.place_of(text)));
    let mut problems: Vec<_> = errors.chain(warnings).collect();
    problems.sort_by_key(|problem| (problem.line, problem.column));
    problems.into_iter().for_each(|problem| report.add(problem));
    if review.findings.is_empty() {
        report.sound_files.push(path.display().to_string());
    }
}

/// In the order of their lines. `logged` is what the loads warned of.
pub fn of_model(diagnosis: &Diagnosis, versions: &[VersionStatus], logged: Vec<String>) -> Vec<Problem> {
    let Diagnosis { path, config_file, review, warnings } = diagnosis;
    let placed = |problem: Problem, position: Option<Position>| match (config_file, position) {
        (Some(file), Some(_)) => problem.at(file, position),
        _ => problem.at(path, None),
    };
    let found = |Finding { position, error }: &Finding| placed(Problem::error(error), *position);
    let mut problems: Vec<_> = review.findings.iter().map(found).collect();
    for (error, version) in
        versions.iter().filter_map(|status| Some((status.error.as_ref()?, status.version)))
    {
        let problem = Problem::error(error);
        if !problems.iter().any(|known| problem.repeats(known)) {
            let folder = version.map(|version| path.join(version.to_string())).filter(|it| it.is_dir());
            problems.push(match (review.place_of(error.message()), folder) {
                (None, Some(folder)) => problem.at(&folder, None),
                (position, _) => placed(problem, position),
            });
        }
    }
    for text in warnings.iter().cloned().chain(logged) {
        let problem = Problem::warning(&text);
        if !problems.iter().any(|known| problem.message.ends_with(&known.message)) {
            problems.push(placed(problem, review.place_of(&text)));
        }
    }
    problems.sort_by_key(|problem| (problem.line, problem.column));
    problems
}
