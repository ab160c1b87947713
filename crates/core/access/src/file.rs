//! Reads the key file. Its errors reach the log, so they name keys and lines and quote no value.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use governor::Quota;
use infermux_model::{Error, Result};
use infermux_tensor::Name;
use toml::{Table, Value};

use super::Scope;

const FIELDS: [&str; 7] = ["secret", "sha256", "scopes", "models", "regions", "rate", "burst"];
const SECRET_LENGTHS: std::ops::RangeInclusive<usize> = 16..=1024;
const RATES: std::ops::RangeInclusive<f64> = 0.001..=1e7;
const MAX_BURST: i64 = 10_000_000;

/// Secrets are stored and compared only as digests, so a comparison's timing reveals nothing.
pub(super) type Digest = [u8; 32];

pub(super) fn digest(secret: &[u8]) -> Digest {
    let mut digest = Digest::default();
    digest.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, secret).as_ref());
    digest
}

/// What the key file says of one key.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Permissions {
    pub scopes: Vec<Scope>,
    /// Names, each of which may end in `*`. `None` is every model.
    pub models: Option<Vec<String>>,
    pub rate: Option<Quota>,
    /// Other keys' shared-memory regions that it may use: patterns like those of `models`, by owner.
    pub regions: BTreeMap<Name, Vec<String>>,
}

pub struct KeyFile(pub(super) BTreeMap<Digest, (Name, Permissions)>);

impl KeyFile {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        if is_malformed {
            return Err(Error::invalid("it is not UTF-8 text"));
        }
        let file: Table = text.parse().map_err(|error: toml::de::Error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = before.filter(|&byte| byte == b'\n').count() + 1;
            Error::invalid(format!("line {line} is not TOML: {}", error.message()))
        })?;
        // An empty file is more likely one that is being written than a wish to lock everyone out.
        let entries =
            file.get("keys").and_then(Value::as_table).filter(|_| file.len() == 1).ok_or_else(|| {
                Error::invalid("it must hold the table `keys`, and nothing else")
                    .with_hint("begin each key with [keys.NAME]; a lone [keys] admits nobody")
            })?;
        let mut keys = BTreeMap::new();
        for (name, entry) in entries {
            let (digest, permissions) =
                key(entry).map_err(|error| error.prefixed(format_args!("key {name:?}: ")))?;
            if let Some((other, _)) = keys.insert(digest, (Name::new(name), permissions)) {
                return Err(Error::invalid(format!("keys {other:?} and {name:?} have the same secret")));
            }
        }
        Ok(Self(keys))
    }

    /// Sharing with a key that is absent is no error, since that would keep a key from being revoked.
    pub fn warnings(&self) -> Vec<String> {
        let is_absent = |owner: &&Name| self.0.values().all(|(name, _)| name != *owner);
        let warnings = self.0.values().flat_map(|(name, permissions)| {
            permissions.regions.keys().filter(is_absent).map(move |owner| {
                format!(
                    "the API key {name:?} is given the `regions` of {owner:?}, which is no key in the file"
                )
            })
        });
        warnings.collect()
    }
}

fn key(entry: &Value) -> Result<(Digest, Permissions)> {
    let entry =
        entry.as_table().ok_or_else(|| Error::invalid("it must be a table, begun with [keys.NAME]"))?;
    if let Some(field) = entry.keys().find(|field| !FIELDS.contains(&field.as_str())) {
        // A field that is long enough to be a secret is not quoted.
        let shown = if field.len() < *SECRET_LENGTHS.start() { field } else { "…" };
        return Err(Error::invalid(format!("unknown field {shown:?}"))
            .with_hint(format!("the fields are {}", FIELDS.join(", "))));
    }
    let models = entry.get("models").map(models).transpose()?;
    let permissions = Permissions {
        scopes: scopes(entry.get("scopes"))?,
        models: models.filter(|models| !models.iter().any(|pattern| pattern == "*")),
        rate: rate(entry.get("rate"), entry.get("burst"))?,
        regions: entry.get("regions").map(regions).transpose()?.unwrap_or_default(),
    };
    Ok((secret(entry)?, permissions))
}

fn secret(entry: &Table) -> Result<Digest> {
    let is_fit =
        |text: &&str| SECRET_LENGTHS.contains(&text.len()) && text.bytes().all(|b| b.is_ascii_graphic());
    match (entry.get("secret"), entry.get("sha256")) {
        (Some(secret), None) => {
            secret.as_str().filter(is_fit).map(|it| digest(it.as_bytes())).ok_or_else(|| {
                Error::invalid("`secret` must be 16 to 1024 ASCII characters, with no space")
                    .with_hint("make one with `openssl rand -hex 32`")
            })
        }
        (None, Some(hex)) => (hex.as_str().and_then(from_hex).filter(|given| *given != digest(b"")))
            .ok_or_else(|| Error::invalid("`sha256` must be the 64 hexadecimal digits of a secret's hash")),
        _ => Err(Error::invalid("it needs exactly one of `secret` and `sha256`")),
    }
}

fn from_hex(text: &str) -> Option<Digest> {
    let digits: Vec<u32> = text.chars().map(|digit| digit.to_digit(16)).collect::<Option<_>>()?;
    (digits.len() == 64).then(|| std::array::from_fn(|at| (digits[2 * at] << 4 | digits[2 * at + 1]) as u8))
}

fn list<T>(value: &Value, item: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
    value.as_array().filter(|items| !items.is_empty())?.iter().map(|each| item(each.as_str()?)).collect()
}

fn scopes(value: Option<&Value>) -> Result<Vec<Scope>> {
    let known = [Scope::Infer, Scope::Read, Scope::Admin];
    let scope = |text: &str| known.into_iter().find(|scope| scope.name().eq_ignore_ascii_case(text));
    (value.and_then(|value| list(value, scope)))
        .ok_or_else(|| Error::invalid(r#"`scopes` must list one or more of "infer", "read" and "admin""#))
}

fn patterns(value: &Value) -> Option<Vec<String>> {
    let is_pattern = |text: &str| !text.is_empty() && text.find('*').is_none_or(|at| at + 1 == text.len());
    list(value, |text| is_pattern(text).then(|| text.to_owned()))
}

fn models(value: &Value) -> Result<Vec<String>> {
    patterns(value).ok_or_else(|| {
        Error::invalid("`models` must list one or more names, with `*` only at the end of one")
            .with_hint("leave it out to allow every model")
    })
}

fn regions(value: &Value) -> Result<BTreeMap<Name, Vec<String>>> {
    let by_owner = |table: &Table| -> Option<BTreeMap<_, _>> {
        table.iter().map(|(owner, names)| Some((Name::new(owner), patterns(names)?))).collect()
    };
    value.as_table().and_then(by_owner).ok_or_else(|| {
        Error::invalid("`regions` must list regions by the key that registers them, with `*` only at the end")
            .with_hint(r#"for example, regions = { ops = ["web-*"] }"#)
    })
}

fn rate(rate: Option<&Value>, burst: Option<&Value>) -> Result<Option<Quota>> {
    let Some(rate) = rate else {
        return burst.map_or(Ok(None), |_| Err(Error::invalid("`burst` needs `rate`")));
    };
    let rate =
        rate.as_float().or(rate.as_integer().map(|whole| whole as f64)).filter(|it| RATES.contains(it));
    let rate =
        rate.ok_or_else(|| Error::invalid("`rate` must be from 0.001 to 10000000 requests a second"))?;
    // The limiter counts the time that a whole burst takes to refill in 64-bit nanoseconds.
    let is_fit = |&burst: &i64| (1..=MAX_BURST).contains(&burst) && burst as f64 / rate <= 1e8;
    let burst = burst.map_or(Some(rate.ceil() as i64), Value::as_integer).filter(is_fit);
    let burst = burst.and_then(|burst| NonZeroU32::new(burst as u32)).ok_or_else(|| {
        Error::invalid(
            "`burst` must be a whole number from 1 to 10000000, that `rate` refills within three years",
        )
    })?;
    Ok(Quota::with_period(Duration::from_secs_f64(1.0 / rate)).map(|quota| quota.allow_burst(burst)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "Zq7Zq7Zq7Zq7Zq7Zq7";

    fn fault(text: &str) -> Option<String> {
        KeyFile::parse(text.replace('$', SECRET).as_bytes()).err().map(|error| error.to_string())
    }

    #[test]
    fn a_hash_stands_for_its_secret_whatever_the_spelling_of_the_file() {
        let hex: String = digest(SECRET.as_bytes()).iter().map(|byte| format!("{byte:02X}")).collect();
        let hashed =
            format!("\u{feff}[keys.a]\r\nsha256 = '{hex}'\r\nscopes = ['Infer']\r\nmodels = ['*']\r\n");
        let plain = format!("[keys.a]\nsecret = '{SECRET}'\nscopes = ['infer']");
        assert_eq!(KeyFile::parse(hashed.as_bytes()).unwrap().0, KeyFile::parse(plain.as_bytes()).unwrap().0);
    }

    #[test]
    fn each_slip_is_named_and_no_secret_is() {
        let good = "[keys.a]\nsecret = '$'\nscopes = ['read']\n";
        for (text, words) in [
            (String::new(), "the table `keys`"),
            ("[keys.a]\nsecret = $".into(), "line 2"),
            ("[keys]\na = '$'".into(), "must be a table"),
            ("[keys.a]\nsecret = 'short'\nscopes = ['read']".into(), "16 to 1024"),
            ("[keys.a]\nsecret = '$'\nscopes = ['$']".into(), "`scopes`"),
            (format!("{good}model = ['m']"), "unknown field \"model\""),
            (format!("{good}$ = 1"), "unknown field"),
            (format!("{good}models = []"), "`models`"),
            (format!("{good}models = ['a*b']"), "`models`"),
            (format!("{good}regions = ['$']"), "`regions`"),
            (format!("{good}regions = {{ a = ['*b'] }}"), "`regions`"),
            (format!("{good}rate = nan"), "`rate`"),
            (format!("{good}rate = 0.001\nburst = 10000000"), "`burst`"),
            (format!("{good}burst = 1"), "needs `rate`"),
            (format!("{good}{}", good.replace(".a]", ".b]")), "same secret"),
        ] {
            let fault = fault(&text).unwrap();
            assert!(fault.contains(words) && !fault.contains(SECRET), "{text}: {fault}");
        }
    }

    #[test]
    fn a_damaged_file_never_has_its_secret_quoted() {
        let mut random = fastrand::Rng::with_seed(11);
        for _ in 0..3000 {
            let mut text = b"[keys.a]\nsecret = \"$\"\nscopes = ['read']\nrate = 5\n".to_vec();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..text.len());
                text[at] = *random.choice(b"[]{}\"'=.,\n \\#0e").unwrap();
            }
            let fault = fault(str::from_utf8(&text).unwrap()).unwrap_or_default();
            assert!(!fault.contains(SECRET), "{fault}");
        }
    }
}
