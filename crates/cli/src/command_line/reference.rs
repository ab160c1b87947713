//! Writes `docs/reference/cli.md` from the flags themselves.

use std::fmt::Write;

use clap::{Arg, Command};

use super::{declared, variables};

const INTRODUCTION: &str = "\
# Command line

<!-- Generated from the flags. To refresh it: infermux reference > docs/reference/cli.md -->

A flag takes `--flag value` or `--flag=value`, and the last of a repeated one wins. The flags of Triton's and
TensorFlow Serving's that do nothing here are listed in [Compatibility](compatibility.md).

- A flag wins over its variable. A switch's variable takes `1`, `true`, `yes` or `on`, and their opposites. That of
  a repeatable flag holds one value on each line.
- Where a flag has a `BENTOML_` variable, the `INFERMUX_` one works too, and comes second.
- An empty variable counts as unset, except for keys, certificates and restrictions.
- A `_PORT` variable that holds a URL is passed over, since Kubernetes sets those for each Service.
- `NO_COLOR` turns colour off. Help never shows a variable's value.
";

const COLUMNS: &str = "| Flag | Meaning | Default | Variable |";
/// A flag that is the same in this many commands is listed once, for them all.
const SHARED_BY: usize = 3;

pub fn reference() -> String {
    let mut root = variables::attach(declared(), &|_| None).disable_help_subcommand(true);
    root.build();
    let commands: Vec<_> = leaves(&root).into_iter().map(|command| (command, rows(command))).collect();
    let (mut page, mut shared) = (String::from(INTRODUCTION), String::new());
    for (command, rows) in &commands {
        introduce(&mut page, command);
        let _ = write!(page, "\n{COLUMNS}\n|---|---|---|---|\n");
        let mut has_shared = false;
        for row in rows {
            let takers = commands.iter().filter(|(_, rows)| rows.contains(row));
            let names: Vec<_> = takers.filter_map(|(it, _)| it.get_bin_name()?.split(' ').nth(1)).collect();
            has_shared |= names.len() >= SHARED_BY;
            if names.len() < SHARED_BY {
                let _ = writeln!(page, "{row}");
            } else if !shared.contains(row) {
                let _ = writeln!(shared, "{row} `{}` |", names.join("`, `"));
            }
        }
        page.extend(has_shared.then_some("\nIt also takes [shared flags](#shared-flags).\n"));
    }
    format!("{page}\n## Shared flags\n\n{COLUMNS} Commands |\n|---|---|---|---|---|\n{shared}")
}

fn leaves(command: &Command) -> Vec<&Command> {
    match command.is_hide_set() || command.has_subcommands() {
        true => command.get_subcommands().flat_map(leaves).collect(),
        false => vec![command],
    }
}

fn introduce(page: &mut String, command: &Command) {
    let name = command.get_bin_name().unwrap_or_default();
    let _ = write!(page, "\n## `{name}`\n\n{}.\n", command.get_about().unwrap_or_default());
    let after = command.get_after_help().unwrap_or_default().to_string();
    let (examples, notes) = after.split_once("\n\n").unwrap_or((&after, ""));
    let examples: Vec<_> = examples.lines().skip(1).map(str::trim).collect();
    let _ = write!(page, "\n```sh\n{}\n```\n", examples.join("\n"));
    page.extend((!notes.is_empty()).then(|| format!("\n{notes}\n")));
}

fn rows(command: &Command) -> Vec<String> {
    let is_listed =
        |flag: &&Arg| !flag.is_hide_set() && !["help", "version"].contains(&flag.get_id().as_str());
    command.get_arguments().filter(is_listed).map(row).collect()
}

fn row(flag: &Arg) -> String {
    let code = |text: String| if text.is_empty() { text } else { format!("`{text}`") };
    let takes_value = flag.get_action().takes_values();
    let short = flag.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
    let mut meaning = flag.get_help().unwrap_or_default().to_string().replace('<', "\\<");
    let choices = flag.get_possible_values().into_iter().filter(|_| !flag.is_hide_possible_values_set());
    let choices: Vec<_> = choices.map(|it| code(it.get_name().into())).filter(|it| !it.is_empty()).collect();
    if takes_value && !choices.is_empty() {
        let _ = write!(meaning, " ({})", choices.join(", "));
    }
    let defaults = flag.get_default_values().iter().filter(|_| takes_value);
    let default = defaults.map(|value| value.to_string_lossy()).collect::<Vec<_>>().join(",");
    let variable = flag.get_env().unwrap_or_default().display().to_string();
    let cells = [code(format!("{short}{flag}")), meaning, code(default), code(variable)];
    format!("| {} |", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}
