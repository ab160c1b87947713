//! Gives the model in a folder the name that a platform has chosen for it.
//!
//! The folder may also hold the members of an ensemble. Each is then called `NAME.MEMBER`, so that two
//! folders never share a member that they only happen to call the same.

use std::collections::BTreeSet;

use infermux_model::{Error, Result};
use infermux_tensor::Name;

use super::Location;
use crate::repository::listing::{member_name, read_config};

const MAX_LISTED: usize = 10;

/// `found` are the folder's models, under their own names.
pub(super) fn rename(name: &Name, mut found: Vec<(Name, Location)>) -> Result<Vec<(Name, Location)>> {
    let mut members = BTreeSet::new();
    if found.len() > 1 {
        for (_, location) in &found {
            members.extend(read_config(location.path(), None)?.members().map(Name::from));
        }
    }
    let outer = found.iter().filter(|(own, _)| !members.contains(own));
    let outer: Vec<_> = outer.map(|(own, _)| own.as_str()).take(MAX_LISTED).collect();
    if outer.len() > 1 {
        return Err(Error::invalid(format!("'{name}' could be any of several models: {}", outer.join(", ")))
            .with_hint("its folder must hold one model, or one ensemble and its members"));
    }
    for (own, location) in &mut found {
        *own = if members.contains(&*own) { member_name(name, own).into() } else { name.clone() };
        if let Location::Versions { namespace, .. } = location {
            *namespace = Some(name.clone());
        }
    }
    Ok(found)
}
