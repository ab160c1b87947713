//! Which API key may reach which region.
//!
//! Each key has its own set of names, so that one key's names tell another nothing. The owner is the
//! key's name, which outlives a change of its secret. Sharing is looked up in the key file at each use.

use std::collections::BTreeMap;

use infermux_engine::access::Key;
use infermux_engine::{Code, Error, Result};
use infermux_tensor::Name;

/// Each holds a file descriptor, or a mapping.
const MAX_REGIONS: usize = 4096;

pub(super) struct Registry<R>(BTreeMap<Name, Vec<Entry<R>>>);

struct Entry<R> {
    id: Id,
    /// The region as which this memory was first registered. It may be this one, or be gone. A second
    /// name is usable only by those who may use the first, or it would outlast the end of a sharing.
    source: Id,
    region: R,
}

#[derive(Clone)]
struct Id {
    /// Empty on a server without keys.
    owner: Name,
    name: Name,
}

/// The key that asks, if the server has keys.
pub(super) type Caller<'a> = Option<&'a Key>;

impl Id {
    fn is_of(&self, caller: Caller<'_>) -> bool {
        self.owner == caller.map_or("", |key| key.name().as_str())
    }

    fn is_open_to(&self, caller: Caller<'_>) -> bool {
        self.is_of(caller) || caller.is_some_and(|key| key.shares_region(&self.owner, &self.name))
    }
}

impl<R> Default for Registry<R> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<R> Registry<R> {
    pub fn insert(
        &mut self,
        caller: Caller<'_>,
        name: &str,
        region: R,
        is_same_memory: impl Fn(&R, &R) -> bool,
    ) -> Result<()> {
        if self.0.get(name).into_iter().flatten().any(|entry| entry.id.is_open_to(caller)) {
            let message = format!("shared memory region '{name}' already in manager");
            return Err(Error::new(Code::AlreadyExists, message));
        }
        if self.0.values().map(Vec::len).sum::<usize>() >= MAX_REGIONS {
            let message = format!("at most {MAX_REGIONS} shared memory regions can be registered");
            return Err(Error::invalid(message).with_hint("unregister those that are no longer used"));
        }
        let id = Id { owner: caller.map(Key::name).cloned().unwrap_or_default(), name: name.into() };
        let mut source = &id;
        for entry in self.0.values().flatten().filter(|entry| is_same_memory(&entry.region, &region)) {
            if !entry.source.is_open_to(caller) {
                let message = format!("the memory for region '{name}' is registered by another API key");
                return Err(Error::new(Code::PermissionDenied, message).with_hint(
                    "use other memory, or have the key file share that key's regions with yours",
                ));
            }
            if !entry.source.is_of(caller) {
                source = &entry.source;
            }
        }
        let entry = Entry { source: source.clone(), id, region };
        self.0.entry(name.into()).or_default().push(entry);
        Ok(())
    }

    /// The region that `caller` may read and write under this name.
    pub fn usable(&self, caller: Caller<'_>, name: &str) -> Result<Option<&R>> {
        let Some(entry) = self.entry(caller, name)? else { return Ok(None) };
        if entry.source.is_open_to(caller) {
            return Ok(Some(&entry.region));
        }
        let message =
            format!("region '{name}' is in another API key's memory, which is not shared with yours");
        Err(Error::new(Code::PermissionDenied, message).with_hint("have the server's key file changed"))
    }

    /// The regions that `caller` knows by this name: one at most, or for no name, all.
    pub fn list(&self, caller: Caller<'_>, name: &str) -> Result<Vec<&R>> {
        if !name.is_empty() {
            return Ok(self.entry(caller, name)?.map(|entry| &entry.region).into_iter().collect());
        }
        let meant = self.0.keys().filter_map(|name| self.entry(caller, name).ok().flatten());
        Ok(meant.map(|entry| &entry.region).collect())
    }

    /// Takes out those of [`Self::list`] that are `of_kind`.
    pub fn remove(&mut self, caller: Caller<'_>, name: &str, of_kind: impl Fn(&R) -> bool) -> Result<Vec<R>> {
        if !name.is_empty() {
            self.entry(caller, name)?;
        }
        let mut removed = Vec::new();
        self.0.retain(|known, entries| {
            if (name.is_empty() || known == name)
                && let Ok(Some(at)) = position(entries, caller)
                && of_kind(&entries[at].region)
            {
                removed.push(entries.swap_remove(at).region);
            }
            !entries.is_empty()
        });
        Ok(removed)
    }

    fn entry(&self, caller: Caller<'_>, name: &str) -> Result<Option<&Entry<R>>> {
        let Some(entries) = self.0.get(name) else { return Ok(None) };
        Ok(position(entries, caller)?.map(|at| &entries[at]))
    }
}

/// Which of the regions that have one name `caller` means: its own, or else the one shared with it.
fn position<R>(entries: &[Entry<R>], caller: Caller<'_>) -> Result<Option<usize>> {
    if let Some(own) = entries.iter().position(|entry| entry.id.is_of(caller)) {
        return Ok(Some(own));
    }
    let mut shared = entries.iter().enumerate().filter(|(_, entry)| entry.id.is_open_to(caller));
    match (shared.next(), shared.next()) {
        (Some((_, Entry { id: one, .. })), Some((_, Entry { id: other, .. }))) => {
            Err(Error::invalid(format!(
                "the API keys '{}' and '{}' both share a region named '{}' with yours",
                one.owner, other.owner, one.name
            ))
            .with_hint("have one of them register it under another name"))
        }
        (only, _) => Ok(only.map(|(at, _)| at)),
    }
}
