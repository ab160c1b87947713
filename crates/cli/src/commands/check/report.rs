//! All that a check found, and its three forms: text, JSON, and the inferred configurations.

use std::fmt::Write as _;
use std::io::Write as _;

use clap::builder::styling::{AnsiColor, Style};
use infermux_engine::Error;
use serde_json::json;

use super::differences::Difference;
use super::facts::{Facts, TensorFacts};
use super::problems::{Problem, Severity};
use super::trial::Shape;
use crate::logging::Escaped;
use crate::startup;

const BOLD: Style = Style::new().bold();
/// Past this many, the models that a difference applies to are only counted.
const MAX_NAMED: usize = 5;

#[derive(Debug, Default)]
pub struct Report {
    pub table: String,
    pub models: Vec<Facts>,
    /// Lone configurations that have no error.
    pub sound_files: Vec<String>,
    problems: Vec<Problem>,
    differences: Vec<Difference>,
}

impl Report {
    pub fn add(&mut self, problem: Problem) {
        let is_known = |known: &Problem| {
            *known == problem || (problem.model.is_none() && problem.file.is_none() && problem.repeats(known))
        };
        if !self.problems.iter().any(is_known) {
            self.problems.push(problem);
        }
    }

    pub fn add_difference(&mut self, new: Difference) {
        match self.differences.iter_mut().find(|known| known.peer == new.peer && known.message == new.message)
        {
            Some(known) if known.models.last() == new.models.last() => {}
            Some(known) => known.models.extend(new.models),
            None => self.differences.push(new),
        }
    }

    pub fn is_ok(&self) -> bool {
        self.count(Severity::Error) == 0
    }

    fn count(&self, severity: Severity) -> usize {
        self.problems.iter().filter(|problem| problem.severity == severity).count()
    }

    pub fn print_json(&self) {
        let Self { models, problems, differences, .. } = self;
        let all =
            json!({"ok": self.is_ok(), "models": models, "problems": problems, "differences": differences});
        startup::print(&format!("{all:#}\n"));
    }

    /// Of the highest version of the model called `name`, or of each if that is empty.
    pub fn print_configs(&mut self, name: &str) {
        let wanted = self.models.iter().filter(|facts| name.is_empty() || facts.name == name);
        let mut configs: Vec<_> =
            wanted.filter_map(|it| Some((&it.name, it.config_pbtxt.as_ref()?))).collect();
        configs.dedup_by_key(|(name, _)| *name);
        let titled =
            configs.iter().map(|(name, text)| format!("# {}/config.pbtxt\n{text}", name.escape_debug()));
        startup::print(&titled.collect::<Vec<_>>().join("\n"));
        if configs.is_empty() && self.is_ok() {
            let error = Error::invalid("there is no configuration to print");
            self.add(Problem::error(
                &error.with_hint("name a model among the targets that is no Python service"),
            ));
        }
        let _ = anstream::stderr().write_all(self.problems_text(|_| true).as_bytes());
    }

    /// In colour on a terminal, unless `NO_COLOR` is set. Errors of no one model go to standard error.
    pub fn print(&mut self) {
        let mut text = self.table.clone();
        text.extend(self.models.iter().filter_map(model_text));
        text += &self.differences_text();
        text.extend(self.sound_files.iter().map(|file| format!("{}: ok\n", Escaped(file))));
        let is_aside = |problem: &Problem| problem.severity == Severity::Error && problem.model.is_none();
        text += &self.problems_text(|problem| !is_aside(problem));
        let _ = anstream::stdout().write_all(text.as_bytes());
        let _ = anstream::stderr().write_all(self.problems_text(is_aside).as_bytes());
        let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let errors = counted(self.count(Severity::Error), "error");
        let warnings = counted(self.count(Severity::Warning), "warning");
        let _ = writeln!(anstream::stdout(), "{BOLD}{errors}, {warnings}{BOLD:#}");
    }

    fn differences_text(&mut self) -> String {
        self.differences.sort_by_key(|it| (it.peer, !it.models.is_empty()));
        let mut text = String::new();
        for of_peer in self.differences.chunk_by(|a, b| a.peer == b.peer) {
            let _ = writeln!(text, "{BOLD}Unlike {}{BOLD:#}", of_peer[0].peer.name());
            for Difference { models, message, .. } in of_peer {
                let subject = match models.len() {
                    0 => String::new(),
                    1..=MAX_NAMED => format!("{}: ", models.join(", ")),
                    count => format!("{} and {} more: ", models[0], count - 1),
                };
                let _ = writeln!(text, "  - {}{message}", Escaped(&subject));
            }
            text.push('\n');
        }
        text
    }

    fn problems_text(&self, is_wanted: impl Fn(&Problem) -> bool) -> String {
        let mut text = String::new();
        for problem in self.problems.iter().filter(|problem| is_wanted(problem)) {
            let (word, colour) = match problem.severity {
                Severity::Error => ("error", AnsiColor::Red),
                Severity::Warning => ("warning", AnsiColor::Yellow),
            };
            let style = colour.on_default().bold();
            let subject = problem.place().or(problem.model.clone()).map(|it| it + ": ").unwrap_or_default();
            let _ =
                writeln!(text, "{}{style}{word}{style:#}: {}", Escaped(&subject), Escaped(&problem.message));
            text.extend(problem.fix.iter().map(|fix| format!("  hint: {}\n", Escaped(fix))));
        }
        text
    }
}

fn model_text(facts: &Facts) -> Option<String> {
    let title = format!("{} version {}", facts.name, facts.version?);
    let mut lines = Vec::new();
    for (label, fact) in
        [("backend", &facts.backend), ("engine", &facts.engine), ("batching", &facts.batching)]
    {
        lines.push((label, fact.as_ref().map(|fact| format!("{} ({})", fact.value, fact.why))?));
    }
    lines.extend(facts.routes.iter().map(|route| ("route", route.clone())));
    lines.extend(facts.columns.iter().map(|column| ("column", column.clone())));
    for signature in &facts.signatures {
        lines.extend((facts.signatures.len() > 1).then(|| ("signature", signature.name.clone())));
        lines.extend(signature.inputs.iter().map(|tensor| ("input", tensor_text(tensor))));
        lines.extend(signature.outputs.iter().map(|tensor| ("output", tensor_text(tensor))));
    }
    let mut inputs = facts.signatures.iter().flat_map(|signature| &signature.inputs);
    if let Some(input) = inputs.find(|input| input.batch_dimension) {
        let dims =
            if input.source == "config.pbtxt" { ", and `dims` in config.pbtxt leaves it out" } else { "" };
        lines.push(("", format!("`batch` counts rows: every request has it{dims}")));
    }
    if let Some(trial) = &facts.inference {
        let outcome = match trial.ok {
            true => format!("gave {} in {:.1} ms", shapes_text(&trial.outputs), trial.milliseconds),
            false => "failed".into(),
        };
        lines.push(("tried", format!("{} {outcome}", shapes_text(&trial.inputs))));
    }
    let lines: String =
        lines.iter().map(|(label, text)| format!("  {label:10}{}\n", Escaped(text))).collect();
    Some(format!("{BOLD}{}{BOLD:#}, from {}\n{lines}\n", Escaped(&title), Escaped(&facts.path)))
}

fn tensor_text(tensor: &TensorFacts) -> String {
    let length = |(axis, &dim): (usize, &i64)| match dim {
        _ if axis == 0 && tensor.batch_dimension => "batch".into(),
        ..0 => "any".into(),
        _ => dim.to_string(),
    };
    let spelled =
        |dims: &Vec<i64>| format!("[{}]", dims.iter().enumerate().map(length).collect::<Vec<_>>().join(", "));
    let shape = tensor.shape.as_ref().map_or("of any shape".into(), spelled);
    let optional = if tensor.optional { ", optional" } else { "" };
    format!("{} {} {shape}{optional} (from {})", tensor.name, tensor.datatype, tensor.source)
}

fn shapes_text(tensors: &[Shape]) -> String {
    let each: Vec<_> = tensors.iter().map(|tensor| format!("{} {:?}", tensor.name, tensor.shape)).collect();
    if each.is_empty() { "no tensor".into() } else { each.join(", ") }
}
