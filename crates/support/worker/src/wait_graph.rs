//! Who waits for whom, among the calls that workers make to other models.
//!
//! A call waits for its requests to workers' models, of which an ensemble may make several. A queued
//! request waits for any one instance of its model. One that a worker has waits for the calls made
//! on its behalf, and for those that hold up that worker. Each change that could close a cycle
//! returns the calls that must be refused, so there is never a deadlock in the graph.

use foldhash::{HashMap, HashSet};

/// Identifies a loaded model, a call or a request. Later calls and requests have greater ids.
pub type Id = u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct InstanceId {
    pub model: Id,
    pub index: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    Call(Id),
    Request(Id),
    Instance(InstanceId),
}

struct Call<T> {
    caller: InstanceId,
    /// The requests on whose behalf it is made.
    parents: Vec<Id>,
    requests: Vec<Id>,
    depth: usize,
    handle: T,
}

struct Request {
    call: Id,
    model: Id,
    place: Place,
    calls: HashSet<Id>,
    depth: usize,
}

#[derive(Clone, Copy)]
enum Place {
    Queued { instances: usize },
    Sent { index: usize, job: u64 },
}

/// `T` is the handle through which a call is refused.
pub struct WaitGraph<T> {
    last_id: Id,
    calls: HashMap<Id, Call<T>>,
    requests: HashMap<Id, Request>,
    /// The calls that hold up each instance, with the first of its jobs that each delays.
    holds: HashMap<InstanceId, HashMap<Id, u64>>,
}

impl<T> Default for WaitGraph<T> {
    fn default() -> Self {
        Self {
            last_id: 0,
            calls: HashMap::default(),
            requests: HashMap::default(),
            holds: HashMap::default(),
        }
    }
}

impl<T> WaitGraph<T> {
    fn new_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    /// Also gives the length of the chain of calls that ends in this one.
    pub fn begin_call(&mut self, caller: InstanceId, parents: Vec<Id>, handle: T) -> (Id, usize) {
        let (id, mut depth) = (self.new_id(), 1);
        for parent in &parents {
            if let Some(parent) = self.requests.get_mut(parent) {
                parent.calls.insert(id);
                depth = depth.max(parent.depth + 1);
            }
        }
        self.calls.insert(id, Call { caller, parents, requests: Vec::new(), depth, handle });
        (id, depth)
    }

    pub fn end_call(&mut self, id: Id) -> Option<T> {
        self.release(id);
        let call = self.calls.remove(&id)?;
        for parent in &call.parents {
            if let Some(parent) = self.requests.get_mut(parent) {
                parent.calls.remove(&id);
            }
        }
        Some(call.handle)
    }

    /// Until `call` is answered, its caller's jobs from `first_job` on are blocked.
    pub fn hold(&mut self, call: Id, first_job: u64) -> Vec<T> {
        if let Some(Call { caller, .. }) = self.calls.get(&call) {
            self.holds.entry(*caller).or_default().insert(call, first_job);
        }
        self.resolve(Node::Call(call))
    }

    pub fn release(&mut self, call: Id) {
        if let Some(Call { caller, .. }) = self.calls.get(&call)
            && let Some(holds) = self.holds.get_mut(caller)
            && holds.remove(&call).is_some()
            && holds.is_empty()
        {
            self.holds.remove(caller);
        }
    }

    pub fn queue_request(&mut self, call: Id, model: Id, instances: usize) -> (Id, Vec<T>) {
        let (id, mut depth) = (self.new_id(), 1);
        if let Some(call) = self.calls.get_mut(&call) {
            call.requests.push(id);
            depth = call.depth;
        }
        let place = Place::Queued { instances };
        self.requests.insert(id, Request { call, model, place, calls: HashSet::default(), depth });
        (id, self.resolve(Node::Request(id)))
    }

    pub fn send_request(&mut self, id: Id, index: usize, job: u64) -> Vec<T> {
        if let Some(request) = self.requests.get_mut(&id) {
            request.place = Place::Sent { index, job };
        }
        self.resolve(Node::Request(id))
    }

    pub fn end_request(&mut self, id: Id) {
        if let Some(call) = self.requests.remove(&id).and_then(|request| self.calls.get_mut(&request.call)) {
            call.requests.retain(|request| *request != id);
        }
    }

    /// Ends calls until `changed` can go on: the newest first, which is the one that closed the cycle.
    fn resolve(&mut self, changed: Node) -> Vec<T> {
        let mut refused = Vec::new();
        // Calls alone form trees, so a cycle needs an instance that is held.
        while !self.holds.is_empty() {
            let stuck = self.stuck_with(changed);
            let calls = stuck.into_iter().filter_map(|node| match node {
                Node::Call(id) => Some(id),
                _ => None,
            });
            let Some(handle) = calls.max().and_then(|newest| self.end_call(newest)) else { break };
            refused.push(handle);
        }
        refused
    }

    /// The deadlocked nodes that `start` waits for, directly or not. Empty if `start` is not deadlocked.
    fn stuck_with(&self, start: Node) -> HashSet<Node> {
        let mut stuck = self.reach(start, |_| true);
        loop {
            let is_stuck = |node: &Node| {
                let awaited = self.awaited_by(*node);
                match self.is_queued(*node) {
                    true => !awaited.is_empty() && awaited.iter().all(|other| stuck.contains(other)),
                    false => awaited.iter().any(|other| stuck.contains(other)),
                }
            };
            let remaining: HashSet<_> = stuck.iter().copied().filter(is_stuck).collect();
            if remaining.len() == stuck.len() || !remaining.contains(&start) {
                return self.reach(start, |node| remaining.contains(node));
            }
            stuck = remaining;
        }
    }

    fn reach(&self, start: Node, may_pass: impl Fn(&Node) -> bool) -> HashSet<Node> {
        let (mut reached, mut next) = (HashSet::default(), vec![start]);
        while let Some(node) = next.pop() {
            if may_pass(&node) && reached.insert(node) {
                next.extend(self.awaited_by(node));
            }
        }
        reached
    }

    fn is_queued(&self, node: Node) -> bool {
        let Node::Request(id) = node else { return false };
        matches!(self.requests.get(&id), Some(Request { place: Place::Queued { .. }, .. }))
    }

    fn awaited_by(&self, node: Node) -> Vec<Node> {
        let holding = |instance, job: u64| {
            let holds = self.holds.get(&instance).into_iter().flatten();
            holds.filter(move |(_, first)| **first <= job).map(|(call, _)| Node::Call(*call))
        };
        match node {
            Node::Call(id) => self
                .calls
                .get(&id)
                .into_iter()
                .flat_map(|call| &call.requests)
                .map(|id| Node::Request(*id))
                .collect(),
            Node::Instance(instance) => holding(instance, u64::MAX).collect(),
            Node::Request(id) => match self.requests.get(&id) {
                Some(&Request { model, place: Place::Sent { index, job }, ref calls, .. }) => calls
                    .iter()
                    .map(|id| Node::Call(*id))
                    .chain(holding(InstanceId { model, index }, job))
                    .collect(),
                Some(&Request { model, place: Place::Queued { instances }, .. }) => {
                    let all = (0..instances).map(|index| InstanceId { model, index });
                    // With one instance that nothing holds, the others do not matter.
                    let are_held = all.clone().all(|instance| self.holds.contains_key(&instance));
                    all.take_while(|_| are_held).map(Node::Instance).collect()
                }
                None => Vec::new(),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONE: [&str; 0] = [];

    fn instance(model: Id, index: usize) -> InstanceId {
        InstanceId { model, index }
    }

    #[test]
    fn a_model_calls_itself_until_every_instance_waits() {
        let mut graph = WaitGraph::default();
        let (first, _) = graph.begin_call(instance(0, 0), vec![], "first");
        assert_eq!(graph.queue_request(first, 0, 2).1, NONE);
        assert_eq!(graph.hold(first, 1), NONE);
        let (second, _) = graph.begin_call(instance(0, 1), vec![], "second");
        assert_eq!(graph.queue_request(second, 0, 2).1, NONE);
        assert_eq!(graph.hold(second, 1), ["second"]);
    }

    #[test]
    fn the_innermost_call_is_refused_whichever_reports_last() {
        let mut graph = WaitGraph::default();
        let (outer, _) = graph.begin_call(instance(0, 0), vec![], "outer");
        let (request, _) = graph.queue_request(outer, 1, 1);
        assert_eq!(graph.send_request(request, 0, 1), NONE);
        let (inner, depth) = graph.begin_call(instance(1, 0), vec![request], "inner");
        assert_eq!((graph.queue_request(inner, 0, 1).1, depth), (vec![], 2));
        assert_eq!(graph.hold(outer, 1), ["inner"]);
    }

    #[test]
    fn a_held_worker_still_ends_the_jobs_that_it_began_before() {
        for (job, refused) in [(4, vec![]), (5, vec!["back"])] {
            let mut graph = WaitGraph::default();
            let (there, _) = graph.begin_call(instance(0, 0), vec![], "there");
            let (request, _) = graph.queue_request(there, 1, 1);
            graph.send_request(request, 0, job);
            graph.hold(there, 1);
            let (back, _) = graph.begin_call(instance(1, 0), vec![], "back");
            graph.queue_request(back, 0, 1);
            assert_eq!(graph.hold(back, 5), refused);
        }
    }

    /// What an instance does in the simulation: a client's request or a call's, and its own call.
    #[derive(Clone, Copy)]
    struct Work {
        serves: Option<(Id, InstanceId)>,
        call: Option<Id>,
    }

    /// Instances call models at random and block. Whether one can ever go on is worked out apart from
    /// the graph, by letting all that can finish do so.
    #[test]
    fn a_call_is_refused_exactly_when_it_could_never_end() {
        let mut refusals = 0;
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let sizes: Vec<usize> = (0..random.usize(1..4)).map(|_| random.usize(1..4)).collect();
            let all: Vec<_> =
                (0..).zip(&sizes).flat_map(|(m, &n)| (0..n).map(move |i| instance(m, i))).collect();
            let mut graph = WaitGraph::default();
            let mut busy: HashMap<InstanceId, Work> = HashMap::default();
            // A request, its caller and its model.
            let mut queue: Vec<(Id, InstanceId, Id)> = Vec::new();
            for job in 1..200 {
                let me = all[random.usize(..all.len())];
                match busy.get(&me).copied() {
                    None => {
                        let queued = queue.iter().position(|it| it.2 == me.model).filter(|_| random.bool());
                        let serves =
                            queued.map(|at| queue.remove(at)).map(|(request, caller, _)| (request, caller));
                        assert!(serves.is_none_or(|(request, _)| {
                            graph.send_request(request, me.index, job).is_empty()
                        }));
                        busy.insert(me, Work { serves, call: None });
                    }
                    Some(Work { call: Some(_), .. }) => {}
                    Some(Work { serves, .. }) if random.u8(..3) == 0 => {
                        busy.remove(&me);
                        if let Some((request, caller)) = serves {
                            graph.end_request(request);
                            graph.end_call(busy.get_mut(&caller).unwrap().call.take().unwrap());
                        }
                    }
                    Some(Work { serves, .. }) => {
                        let model = random.usize(..sizes.len());
                        let (call, _) = graph.begin_call(me, serves.iter().map(|it| it.0).collect(), me);
                        let (request, mut refused) = graph.queue_request(call, model as Id, sizes[model]);
                        refused.extend(graph.hold(call, 0));
                        busy.insert(me, Work { serves, call: Some(call) });
                        queue.push((request, me, model as Id));
                        if can_go_on(&all, &busy, &queue).contains(&me) {
                            assert_eq!(refused, [], "seed {seed}");
                        } else {
                            assert_eq!(refused, [me], "seed {seed}");
                            refusals += 1;
                            queue.pop();
                            graph.end_request(request);
                            busy.insert(me, Work { serves, call: None });
                        }
                        assert_eq!(can_go_on(&all, &busy, &queue).len(), all.len(), "seed {seed}");
                    }
                }
            }
        }
        assert!(refusals > 100);
    }

    fn can_go_on(
        all: &[InstanceId],
        busy: &HashMap<InstanceId, Work>,
        queue: &[(Id, InstanceId, Id)],
    ) -> HashSet<InstanceId> {
        let is_free = |it: &InstanceId| busy.get(it).is_none_or(|work| work.call.is_none());
        let mut free: HashSet<_> = all.iter().copied().filter(is_free).collect();
        for _ in all {
            for one in free.clone() {
                free.extend(busy.get(&one).and_then(|work| work.serves).map(|it| it.1));
                free.extend(queue.iter().filter(|it| it.2 == one.model).map(|it| it.1));
            }
        }
        free
    }
}
