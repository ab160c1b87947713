//! The response cache: least recently used first out, bounded in bytes.
//!
//! The whole key is stored and compared, so a hit is never another request's answer. Entries own
//! copies of their bytes, since a borrowed slice would pin a whole connection buffer or batch.
//! API keys share no entry: a hit would tell one key what another had asked.

use std::sync::Arc;

use hashlink::LruCache;
use infermux_model::{Owner, Parameter, Payload, Request, Response};
use infermux_tensor::{NamedTensor, Tensor};
use parking_lot::Mutex;

/// What an entry costs beyond its key and tensors, roughly.
const ENTRY_OVERHEAD: usize = 384;

pub(crate) struct Cache {
    capacity: usize,
    state: Mutex<State>,
}

struct State {
    entries: LruCache<Vec<u8>, Arc<Response>>,
    used: usize,
}

impl Cache {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::new(State { entries: LruCache::new_unbounded(), used: 0 }) }
    }

    /// `generation` identifies one load of one version, and `stamp` the versions that it calls. `None` if the
    /// request is too large to cache.
    pub fn key(&self, generation: u64, stamp: u64, request: &Request) -> Option<Vec<u8>> {
        let Payload::Tensors(inputs) = &request.payload else { return None };
        let size = request.payload.byte_size();
        if size >= self.capacity {
            return None;
        }
        let mut key = Key(Vec::with_capacity(size + 128));
        match &request.owner {
            Owner::Nobody => key.number(0),
            Owner::Key(name) => key.number(1).bytes(name.as_bytes()),
            Owner::Several => return None,
        };
        key.number(generation).number(stamp).number(request.signature as u64).number(inputs.len() as u64);
        for NamedTensor { name, tensor } in sorted(inputs, |input| &input.name) {
            key.bytes(name.as_bytes()).number(tensor.datatype() as u64).number(tensor.shape().len() as u64);
            for &dim in tensor.shape() {
                key.number(dim as u64);
            }
            key.bytes(tensor.data());
        }
        key.number(request.outputs.len() as u64);
        for name in &request.outputs {
            key.bytes(name.as_bytes());
        }
        for (name, value) in sorted(&request.parameters, |(name, _)| name) {
            key.bytes(name.as_bytes());
            match value {
                Parameter::Bool(value) => key.number(0).number(u64::from(*value)),
                Parameter::Int(value) => key.number(1).number(*value as u64),
                Parameter::Uint(value) => key.number(2).number(*value),
                Parameter::Float(value) => key.number(3).number(value.to_bits()),
                Parameter::Text(value) => key.number(4).bytes(value.as_bytes()),
            };
        }
        Some(key.0)
    }

    pub fn get(&self, key: &[u8]) -> Option<Response> {
        let stored = self.state.lock().entries.get(key).cloned();
        stored.map(|response| Response::clone(&response))
    }

    pub fn insert(&self, key: Vec<u8>, response: &Response) {
        let size = entry_size(&key, response);
        if size > self.capacity {
            return;
        }
        let copies = response.payload.tensors().iter().map(|NamedTensor { name, tensor }| {
            let copy = Tensor::new(tensor.datatype(), tensor.shape(), tensor.data().to_vec());
            copy.map(|copy| NamedTensor::new(name.clone(), copy))
        });
        let Ok(copies) = copies.collect() else { return };
        let stored = Arc::new(Response { payload: Payload::Tensors(copies), ..response.clone() });
        let state = &mut *self.state.lock();
        if state.entries.contains_key(&key) {
            return;
        }
        state.used += size;
        while state.used > self.capacity
            && let Some((key, evicted)) = state.entries.remove_lru()
        {
            state.used -= entry_size(&key, &evicted);
        }
        state.entries.insert(key, stored);
    }
}

fn entry_size(key: &[u8], response: &Response) -> usize {
    ENTRY_OVERHEAD + key.len() + response.payload.byte_size()
}

fn sorted<T>(items: &[T], name: impl Fn(&T) -> &str) -> smallvec::SmallVec<[&T; 8]> {
    let mut items: smallvec::SmallVec<_> = items.iter().collect();
    items.sort_by(|a: &&T, b: &&T| name(a).cmp(name(b)));
    items
}

/// Every field has a fixed size or a length prefix, so different requests never have the same key.
struct Key(Vec<u8>);

impl Key {
    fn number(&mut self, number: u64) -> &mut Self {
        self.0.extend_from_slice(&number.to_le_bytes());
        self
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).0.extend_from_slice(bytes);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tensors(shape: &[usize], names: &[&str]) -> Payload {
        let tensor = Tensor::from_slice(shape, &[1u8; 100]).unwrap();
        Payload::Tensors(names.iter().map(|&name| NamedTensor::new(name, tensor.clone())).collect())
    }

    #[test]
    fn the_key_holds_all_that_can_change_an_answer_and_nothing_else() {
        let cache = Cache::new(1 << 20);
        let base = Request { payload: tensors(&[100], &["a", "b"]), ..Request::default() };
        let key = cache.key(1, 0, &base);
        assert_ne!(cache.key(2, 0, &base), key);
        assert_ne!(cache.key(1, 1, &base), key);
        for different in [
            Request { owner: Owner::Key("a".into()), ..base.clone() },
            Request { signature: 1, ..base.clone() },
            Request { payload: tensors(&[10, 10], &["a", "b"]), ..base.clone() },
            Request { outputs: vec!["y".into()], ..base.clone() },
            Request { parameters: vec![("k".into(), Parameter::Int(1))], ..base.clone() },
        ] {
            assert_ne!(cache.key(1, 0, &different), key);
        }
        let same = Request { id: "7".into(), payload: tensors(&[100], &["b", "a"]), ..base };
        assert_eq!(cache.key(1, 0, &same), key);
    }

    #[test]
    fn the_least_recently_used_entry_makes_room() {
        let response = Response::from(tensors(&[100], &["y"]));
        let cache = Cache::new(2 * entry_size(&[0], &response));
        cache.insert(vec![1], &response);
        cache.insert(vec![2], &response);
        assert_eq!(cache.get(&[1]).unwrap().payload, response.payload);
        cache.insert(vec![3], &response);
        assert_eq!([1, 2, 3].map(|key| cache.get(&[key]).is_some()), [true, false, true]);
    }
}
