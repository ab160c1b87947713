//! The keys in force, and what each allows.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, ArcSwapOption};
use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use infermux_model::{Code, Error, Result};
use infermux_tensor::Name;

use super::file::{Digest, KeyFile, Permissions, digest};
use super::{Operation, Refusal, Scope};

/// The least that a key with a rate may read: enough for a few open consoles and a scraper.
const LEAST_READS: Quota =
    Quota::per_second(NonZeroU32::new(10).unwrap()).allow_burst(NonZeroU32::new(30).unwrap());

struct Grant {
    permissions: Permissions,
    limiters: Option<Limiters>,
}

/// What needs the scope `read` is counted apart, so that watching a server takes nothing from its clients.
struct Limiters {
    reads: DefaultDirectRateLimiter,
    others: DefaultDirectRateLimiter,
}

impl Limiters {
    fn new(rate: Quota) -> Self {
        let is_faster = rate.replenish_interval() < LEAST_READS.replenish_interval();
        let burst = rate.burst_size().max(LEAST_READS.burst_size());
        let reads = if is_faster { rate.allow_burst(burst) } else { LEAST_READS };
        Self { reads: RateLimiter::direct(reads), others: RateLimiter::direct(rate) }
    }
}

/// Cheap to clone. It follows the key file, so a stream that holds one is bound by later edits.
#[derive(Clone)]
pub struct Key(Arc<KeyState>);

struct KeyState {
    name: Name,
    /// Empty once the key has left the file.
    grant: ArcSwapOption<Grant>,
    /// Services whose own middleware has refused the caller.
    refused_by: Vec<Name>,
}

/// Marks an answer with the name of the key that asked, for the request log.
#[derive(Debug, Clone)]
pub struct KeyName(pub Name);

/// A key, and a `V` that is built once for it. The server's view for a key holds the key, so the key cannot
/// hold that view.
pub struct KeyEntry<V> {
    pub key: Key,
    pub view: OnceLock<V>,
}

pub struct Keys<V>(ArcSwap<foldhash::HashMap<Digest, Arc<KeyEntry<V>>>>);

impl<V> Default for Keys<V> {
    fn default() -> Self {
        Self(ArcSwap::default())
    }
}

impl<V> Keys<V> {
    /// A key whose permissions are unchanged keeps its rate limiter's state.
    pub fn replace(&self, file: KeyFile) {
        let old = self.0.load_full();
        let entries = file.0.into_iter().map(|(digest, (name, permissions))| {
            let entry =
                old.get(&digest).filter(|entry| entry.key.0.name == name).cloned().unwrap_or_else(|| {
                    let key = Key(Arc::new(KeyState {
                        name,
                        grant: ArcSwapOption::empty(),
                        refused_by: Vec::new(),
                    }));
                    Arc::new(KeyEntry { key, view: OnceLock::new() })
                });
            if entry.key.0.grant.load().as_ref().is_none_or(|grant| grant.permissions != permissions) {
                let limiters = permissions.rate.map(Limiters::new);
                entry.key.0.grant.store(Some(Arc::new(Grant { permissions, limiters })));
            }
            (digest, entry)
        });
        let new = Arc::new(entries.collect::<foldhash::HashMap<_, _>>());
        self.0.store(new.clone());
        for (digest, entry) in old.iter() {
            if !new.get(digest).is_some_and(|new| Arc::ptr_eq(new, entry)) {
                entry.key.0.grant.store(None);
            }
        }
    }

    pub fn find(&self, secret: &[u8]) -> Option<Arc<KeyEntry<V>>> {
        self.0.load().get(&digest(secret)).cloned()
    }
}

impl Key {
    /// For one request to a server without keys: it may read about every model but these `services`.
    pub fn refused_by(services: Vec<Name>) -> Self {
        let permissions =
            Permissions { scopes: vec![Scope::Read], models: None, rate: None, regions: BTreeMap::new() };
        let grant = ArcSwapOption::from_pointee(Grant { permissions, limiters: None });
        Self(Arc::new(KeyState { name: Name::default(), grant, refused_by: services }))
    }

    pub fn name(&self) -> &Name {
        &self.0.name
    }

    /// Checks one request, and counts it against the key's rate.
    pub fn admit(&self, operation: Operation) -> Result<(), Refusal> {
        let grant = self.0.grant.load();
        let Some(Grant { permissions, limiters }) = grant.as_deref() else {
            let message = format!("the API key '{}' has been revoked", self.name());
            return Err(Error::new(Code::Unauthenticated, message).into());
        };
        let needed = operation.scope();
        let is_enough = |&scope: &Scope| scope == needed || scope == Scope::Admin;
        if !matches!(needed, Scope::Open | Scope::Any) && !permissions.scopes.iter().any(is_enough) {
            return Err(self.denied(format_args!("lacks the scope '{}'", needed.name())).into());
        }
        if operation.is_server_wide() {
            self.authorize_every_model()?;
        }
        let Some(limiters) = limiters.as_ref().filter(|_| operation != Operation::InferStream) else {
            return Ok(());
        };
        let (limiter, kind) =
            if needed == Scope::Read { (&limiters.reads, " for reads") } else { (&limiters.others, "") };
        limiter.check().map_err(|not_until| {
            let wait = not_until.wait_time_from(limiter.clock().now());
            let message = format!("the API key '{}' is over its rate limit{kind}", self.name());
            let error = Error::new(Code::ResourceExhausted, message)
                .with_hint(format!("try again in {} ms", wait.as_millis() + 1));
            Refusal { error, retry_after: Some(wait) }
        })
    }

    pub fn is_admin(&self) -> bool {
        self.0.grant.load().as_ref().is_some_and(|grant| grant.permissions.scopes.contains(&Scope::Admin))
    }

    /// Whether there are models that it may not use.
    pub fn is_limited(&self) -> bool {
        !self.0.refused_by.is_empty()
            || self.0.grant.load().as_ref().is_none_or(|grant| grant.permissions.models.is_some())
    }

    /// Two keys that hash alike see the same models.
    pub fn hash_models(&self, hasher: &mut impl Hasher) {
        let grant = self.0.grant.load();
        (grant.as_ref().map(|grant| &grant.permissions.models), &self.0.refused_by).hash(hasher);
    }

    fn is_refused_by(&self, model: &str) -> bool {
        self.0.refused_by.iter().any(|service| service == model)
    }

    pub fn covers(&self, model: &str) -> bool {
        let grant = self.0.grant.load();
        !self.is_refused_by(model)
            && grant
                .as_ref()
                .is_some_and(|grant| grant.permissions.models.as_ref().is_none_or(|all| matches(all, model)))
    }

    /// Whether the key file shares with it the region that the key named `owner` registered as `region`.
    pub fn shares_region(&self, owner: &str, region: &str) -> bool {
        let grant = self.0.grant.load();
        let patterns = grant.as_ref().and_then(|grant| grant.permissions.regions.get(owner));
        patterns.is_some_and(|patterns| matches(patterns, region))
    }

    /// The refusal is the same whether or not the model exists.
    pub fn authorize_model(&self, model: &str) -> Result<()> {
        if self.covers(model) {
            Ok(())
        } else if self.is_refused_by(model) {
            let message = format!("the middleware of service '{model}' did not admit this request");
            Err(Error::new(Code::PermissionDenied, message)
                .with_hint("send the headers that its /docs.json needs"))
        } else {
            Err(self.denied(format_args!("is not for model '{model:.256}'")))
        }
    }

    pub fn authorize_every_model(&self) -> Result<()> {
        if !self.is_limited() {
            return Ok(());
        }
        Err(self.denied(format_args!("is limited to some models, and this would reach the others")))
    }

    #[cold]
    fn denied(&self, why: std::fmt::Arguments<'_>) -> Error {
        Error::new(Code::PermissionDenied, format!("the API key '{}' {why}", self.name()))
            .with_hint("use another key, or have the server's key file changed")
    }
}

fn matches(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == pattern,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "0123456789abcdef";

    fn file(permissions: &str) -> KeyFile {
        KeyFile::parse(format!("[keys.a]\nsecret = '{SECRET}'\n{permissions}").as_bytes()).unwrap()
    }

    fn key(permissions: &str) -> (Keys<Key>, Key) {
        let keys = Keys::default();
        keys.replace(file(permissions));
        let key = keys.find(SECRET.as_bytes()).unwrap().key.clone();
        (keys, key)
    }

    fn code(key: &Key, operation: Operation) -> Option<Code> {
        key.admit(operation).err().map(|refusal| refusal.error.code())
    }

    #[test]
    fn admin_includes_the_other_scopes_and_they_do_not_include_each_other() {
        let operations = [Operation::Metadata, Operation::Infer, Operation::Index, Operation::Control];
        let allowed = |scope| {
            let (_, key) = key(&format!("scopes = ['{scope}']"));
            operations.map(|operation| key.admit(operation).is_ok())
        };
        assert_eq!(allowed("infer"), [true, true, false, false]);
        assert_eq!(allowed("read"), [true, false, true, false]);
        assert_eq!(allowed("admin"), [true; 4]);
    }

    #[test]
    fn a_limited_key_has_its_models_and_nothing_server_wide() {
        let (_, key) = key("scopes = ['admin']\nmodels = ['a', 'team-*']");
        assert_eq!(
            ["a", "ab", "team-", "team-x", "tea"].map(|it| key.covers(it)),
            [true, false, true, true, false]
        );
        assert_eq!(code(&key, Operation::Control), None);
        assert_eq!(code(&key, Operation::Logging), Some(Code::PermissionDenied));
    }

    #[test]
    fn a_view_that_holds_its_key_lasts_just_as_long_as_the_key_is_in_the_file() {
        let (keys, key) = key("scopes = ['infer']");
        let find = || keys.find(SECRET.as_bytes()).unwrap();
        find().view.get_or_init(|| key.clone());
        keys.replace(file("scopes = ['read']"));
        assert!(find().view.get().is_some());
        keys.replace(KeyFile::parse(b"[keys]").unwrap());
        assert_eq!(Arc::strong_count(&key.0), 1);
    }

    #[test]
    fn reads_have_a_limit_of_their_own() {
        let (_, key) = key("scopes = ['admin']\nrate = 0.001\nburst = 1");
        let admitted = (0..1000).filter(|_| key.admit(Operation::Statistics).is_ok()).count();
        assert!((30..500).contains(&admitted), "{admitted}");
        assert_eq!([(); 2].map(|()| code(&key, Operation::Infer)), [None, Some(Code::ResourceExhausted)]);
    }

    #[test]
    fn a_reload_refills_no_rate_and_reaches_keys_that_are_held() {
        let permissions = "scopes = ['infer']\nrate = 0.001\nburst = 1";
        let (keys, key) = key(permissions);
        assert_eq!(code(&key, Operation::Infer), None);
        keys.replace(file(permissions));
        assert!(key.admit(Operation::Infer).unwrap_err().retry_after.unwrap().as_secs() > 900);
        keys.replace(file("scopes = ['read']"));
        assert_eq!(code(&key, Operation::Infer), Some(Code::PermissionDenied));
        keys.replace(KeyFile::parse(b"[keys]").unwrap());
        assert_eq!(code(&key, Operation::Metadata), Some(Code::Unauthenticated));
        assert!(!key.covers("a") && keys.find(SECRET.as_bytes()).is_none());
    }
}
