//! The `rollout` and `capture` tables of the settings file.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU64;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use infermux_system::{storage, units};
use infermux_tensor::Name;
use serde::{Deserialize, Serialize};

use crate::compare::{Comparer, Method};
use crate::place::Place;

const MAX_STAGES: usize = 10;
const SMALLEST_CAPTURE: u64 = 1 << 10;

/// By model.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Settings {
    pub(crate) rollouts: BTreeMap<Name, Arc<RolloutSettings>>,
    pub(crate) captures: BTreeMap<Name, CaptureSettings>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RolloutSettings {
    /// Never empty.
    pub stages: Vec<Stage>,
    pub requests: u64,
    pub duration: Duration,
    pub max_errors: f64,
    pub max_slowdown: f64,
    pub min_agreement: Option<f64>,
    pub comparer: Comparer,
    pub promote: Promote,
    /// In lower case.
    pub sticky_header: Option<Name>,
    pub stable: Option<i64>,
    pub shadow_is_safe: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Shadow,
    /// With the candidate's share of the requests.
    Canary(f64),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Promote {
    #[default]
    Auto,
    Manual,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CaptureSettings {
    pub to: Place,
    pub share: f64,
    pub max_bytes: u64,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RolloutEntry {
    stages: Vec<String>,
    requests: Option<NonZeroU64>,
    duration: Option<String>,
    max_errors: Option<String>,
    max_slowdown: Option<f64>,
    min_agreement: Option<String>,
    tolerance: Option<f64>,
    relative_tolerance: Option<f64>,
    #[serde(default)]
    outputs: Vec<String>,
    #[serde(default)]
    compare: BTreeMap<String, Method>,
    min_cosine: Option<f64>,
    #[serde(default)]
    promote: Promote,
    sticky_header: Option<String>,
    stable: Option<i64>,
    #[serde(default)]
    shadow_is_safe: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaptureEntry {
    to: String,
    share: Option<String>,
    max_size: Option<String>,
}

impl Settings {
    /// The models that have a `rollout`.
    pub fn with_rollout(&self) -> impl Iterator<Item = &Name> {
        self.rollouts.keys()
    }

    pub fn add_rollout(&mut self, model: &str, entry: RolloutEntry) -> Result<(), String> {
        let settings = entry.checked().map_err(|cause| format!("`rollout`: {cause}"))?;
        self.rollouts.insert(model.into(), Arc::new(settings));
        Ok(())
    }

    /// A relative path starts from `folder`.
    pub fn add_capture(&mut self, model: &str, entry: CaptureEntry, folder: &Path) -> Result<(), String> {
        let settings = entry.checked(folder).map_err(|cause| format!("`capture`: {cause}"))?;
        self.captures.insert(model.into(), settings);
        Ok(())
    }
}

impl RolloutEntry {
    fn checked(self) -> Result<RolloutSettings, String> {
        let stages = self.stages.iter().map(|text| Stage::parse(text)).collect::<Result<Vec<_>, _>>()?;
        if !(1..=MAX_STAGES).contains(&stages.len()) {
            return Err(format!(r#"`stages` must list 1 to {MAX_STAGES}, like ["shadow", "5%", "50%"]"#));
        }
        if !stages.is_sorted_by(|a, b| a.share() < b.share()) {
            return Err(r#"in `stages`, "shadow" must come first, and the shares must rise"#.into());
        }
        let min_agreement = self.min_agreement.as_deref().map(percentage).transpose()?;
        if min_agreement.is_some() && !stages.contains(&Stage::Shadow) {
            return Err(r#"`min_agreement` needs a "shadow" stage, in which both versions answer"#.into());
        }
        let max_slowdown = self.max_slowdown.unwrap_or(1.5);
        if max_slowdown.is_nan() || max_slowdown < 1.0 {
            return Err("`max_slowdown` is a ratio, and must be 1 or more".into());
        }
        let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if self.sticky_header.as_ref().is_some_and(|name| name.is_empty() || !name.bytes().all(is_token)) {
            return Err("`sticky_header` must be the name of a header, like x-user".into());
        }
        let duration = self.duration.map(|text| {
            humantime::parse_duration(&text.to_ascii_lowercase())
                .map_err(|_| format!("`{text}` is not a time; write it like 30s, 10m or 2h"))
        });
        let comparer = Comparer::new(self.tolerance, self.relative_tolerance, self.min_cosine)?;
        Ok(RolloutSettings {
            stages,
            requests: self.requests.map_or(1000, NonZeroU64::get),
            duration: duration.transpose()?.unwrap_or_default(),
            max_errors: self.max_errors.as_deref().map_or(Ok(0.01), percentage)?,
            max_slowdown,
            min_agreement,
            comparer: Comparer { outputs: self.outputs, methods: self.compare, ..comparer },
            promote: self.promote,
            sticky_header: self.sticky_header.map(|name| name.to_ascii_lowercase().into()),
            stable: self.stable,
            shadow_is_safe: self.shadow_is_safe,
        })
    }
}

impl CaptureEntry {
    fn checked(self, folder: &Path) -> Result<CaptureSettings, String> {
        if self.to.is_empty() {
            return Err("`to` must name a folder or a URL".into());
        }
        let to = Path::new(&self.to);
        let to = if storage::is_url(to) { to.into() } else { folder.join(to) };
        let max_bytes = self.max_size.as_deref().map_or(Ok(1 << 30), units::bytes)?;
        if max_bytes < SMALLEST_CAPTURE {
            return Err("`max_size` must be at least 1KiB".into());
        }
        Ok(CaptureSettings {
            to: Place::of(&to).map_err(|error| error.to_string())?,
            share: self.share.as_deref().map_or(Ok(0.01), percentage)?,
            max_bytes,
        })
    }
}

impl RolloutSettings {
    /// The last one stands for any later, since the list may be shortened during a trial.
    pub fn stage(&self, index: usize) -> Stage {
        self.stages[index.min(self.stages.len() - 1)]
    }

    pub fn is_last(&self, index: usize) -> bool {
        index + 1 >= self.stages.len()
    }

    #[cfg(test)]
    pub fn with_stages(stages: &[&str]) -> Self {
        let stages = stages.iter().map(|stage| stage.to_string()).collect();
        RolloutEntry { stages, ..RolloutEntry::default() }.checked().unwrap()
    }
}

impl Stage {
    fn parse(text: &str) -> Result<Self, String> {
        match percentage(text) {
            _ if text.trim().eq_ignore_ascii_case("shadow") => Ok(Self::Shadow),
            Ok(share) if share > 0.0 => Ok(Self::Canary(share)),
            _ => Err(format!(r#"`{text}` is not a stage; write "shadow", or a share above 0 like "5%""#)),
        }
    }

    /// Of the clients' requests that the candidate answers.
    pub fn share(self) -> f64 {
        if let Self::Canary(share) = self { share } else { 0.0 }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shadow => f.write_str("shadow"),
            Self::Canary(share) => f.write_str(&percent(*share)),
        }
    }
}

/// `5%`, as a fraction. A bare number could mean either, and is refused.
pub fn percentage(text: &str) -> Result<f64, String> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let fraction = number.filter(|number| (0.0..=100.0).contains(number)).map(|number| number / 100.0);
    fraction.ok_or_else(|| format!("`{text}` is not a percentage; write it like 5% or 0.5%"))
}

/// With up to three decimals.
pub(crate) fn percent(fraction: f64) -> String {
    format!("{}%", (fraction * 1e5).round() / 1e3)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn checked(entry: Value) -> Result<RolloutSettings, String> {
        serde_json::from_value::<RolloutEntry>(entry).map_err(|error| error.to_string())?.checked()
    }

    #[test]
    fn only_the_stages_are_required() {
        let settings = checked(json!({ "stages": ["Shadow", " 5 %", "100%"] })).unwrap();
        assert_eq!(settings.stages, [Stage::Shadow, Stage::Canary(0.05), Stage::Canary(1.0)]);
        let RolloutSettings { requests, max_errors, max_slowdown, promote, .. } = settings;
        assert_eq!((requests, max_errors, max_slowdown, promote), (1000, 0.01, 1.5, Promote::Auto));
        assert!(checked(json!({})).unwrap_err().contains("stages"));
    }

    #[test]
    fn slips_are_refused_by_name() {
        for (entry, fragment) in [
            (json!({ "stages": [] }), "1 to 10"),
            (json!({ "stages": ["5"] }), "`5` is not a stage"),
            (json!({ "stages": ["0%"] }), "not a stage"),
            (json!({ "stages": ["101%"] }), "not a stage"),
            (json!({ "stages": ["5%", "shadow"] }), "must come first"),
            (json!({ "stages": ["50%", "5%"] }), "must rise"),
            (json!({ "stages": ["5%"], "min_agreement": "99%" }), "needs a \"shadow\""),
            (json!({ "stages": ["5%"], "max_errors": "nan%" }), "not a percentage"),
            (json!({ "stages": ["5%"], "max_slowdown": 0.5 }), "1 or more"),
            (json!({ "stages": ["5%"], "duration": "10" }), "not a time"),
            (json!({ "stages": ["5%"], "sticky_header": "x user" }), "name of a header"),
        ] {
            let error = checked(entry).unwrap_err();
            assert!(error.contains(fragment), "{error}");
        }
    }
}
