//! Reads the files that `aws configure` writes.

use std::path::PathBuf;

use crate::credentials::Environment;

pub struct Profiles {
    /// The files' contents, highest precedence first.
    files: [String; 2],
}

impl Profiles {
    pub fn read(environment: &Environment) -> Self {
        let read = |variable, name| {
            let usual = || Some(PathBuf::from(environment.get("HOME")?).join(".aws").join(name));
            let path = environment.get(variable).map(PathBuf::from).or_else(usual);
            path.and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default()
        };
        Self {
            files: [read("AWS_SHARED_CREDENTIALS_FILE", "credentials"), read("AWS_CONFIG_FILE", "config")],
        }
    }

    pub fn get(&self, profile: &str, name: &str) -> Option<&str> {
        let mut settings = self.files.iter().flat_map(|text| section(text, profile));
        settings
            .find(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_empty())
            .map(|(_, value)| value)
    }
}

fn section<'a>(text: &'a str, profile: &str) -> Vec<(&'a str, &'a str)> {
    let is_heading = |line: &str| {
        let name = line.strip_prefix('[').and_then(|rest| Some(rest.split_once(']')?.0.trim()));
        name.is_some_and(|name| name.strip_prefix("profile ").unwrap_or(name).trim() == profile)
    };
    let lines =
        text.trim_start_matches('\u{feff}').lines().map(str::trim).skip_while(|line| !is_heading(line));
    let pairs =
        lines.skip(1).take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    pairs.map(|(key, value)| (key.trim(), value.trim())).collect()
}
