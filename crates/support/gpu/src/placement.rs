//! Decides where each instance of a model runs. It is told which GPUs there are, and opens none.
//!
//! As in Triton, a group's `count` is for each of its GPUs. Instances are numbered across the GPUs
//! first, so a scheduler that prefers low numbers uses every GPU before it doubles up on one.

use std::sync::Once;

use infermux_model::{Error, Result};
use infermux_triton_config::{self as config, MAX_INSTANCES};
use infermux_wire::inference::model_config::SchedulingChoice;
use infermux_wire::inference::model_instance_group::Kind;
use infermux_wire::inference::{ModelConfig, ModelInstanceGroup};

use crate::driver::no_such_gpu;

/// What `KIND_AUTO` means for a kind of model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Auto {
    Cpu,
    /// This many instances on each GPU, unless the group has a count; the CPU if there is none.
    Gpus(usize),
    /// The same, but the model cannot run without one.
    OnlyGpus(usize),
    /// `KIND_MODEL` if there is a GPU, and the CPU if not.
    Model,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Device {
    Cpu,
    Gpu(usize),
    /// The model chooses.
    Model,
}

#[derive(Debug, Clone)]
pub struct Placement {
    /// Each group that runs on GPUs is `KIND_GPU`, with its `gpus` and `count` filled in.
    pub config: ModelConfig,
    /// Why a `KIND_AUTO` group is on the CPU, if it would have preferred a GPU.
    fallback: Option<Error>,
}

impl Placement {
    /// `usable` gives the GPUs that the model's runtime can use, or why there are none. It is not
    /// called for a model that asks for none.
    pub fn new(config: &ModelConfig, auto: Auto, usable: impl Fn() -> Result<Vec<usize>>) -> Result<Self> {
        let mut placement = Self { config: config.clone(), fallback: None };
        let mut groups = config.instance_group.clone();
        if groups.is_empty() {
            groups.push(ModelInstanceGroup { name: config.name.clone(), ..Default::default() });
        }
        let mut is_changed = false;
        for (index, group) in groups.iter_mut().enumerate() {
            let (needs, count) = match (group.kind(), auto) {
                (Kind::Cpu | Kind::Model, _) | (Kind::Auto, Auto::Cpu) => continue,
                (Kind::Gpu, Auto::Gpus(count) | Auto::OnlyGpus(count)) => (Some("has kind KIND_GPU"), count),
                (Kind::Gpu, _) => (Some("has kind KIND_GPU"), 1),
                (Kind::Auto, Auto::OnlyGpus(count)) => (Some("runs only on a GPU"), count),
                (Kind::Auto, Auto::Gpus(count)) => (None, count),
                (Kind::Auto, Auto::Model) => (None, 1),
            };
            match (choose(group, usable()), needs) {
                (Ok(_), None) if auto == Auto::Model && group.gpus.is_empty() => group.set_kind(Kind::Model),
                (Ok(gpus), _) => {
                    group.set_kind(Kind::Gpu);
                    group.gpus = gpus;
                    if group.count < 1 {
                        group.count = count.clamp(1, MAX_INSTANCES + 1) as i32;
                    }
                }
                (Err(cause), None) => placement.fallback = Some(cause),
                (Err(cause), Some(needs)) => {
                    let (model, unnamed) = (&config.name, format!("{}_{index}", config.name));
                    let name = if group.name.is_empty() { &unnamed } else { &group.name };
                    return Err(
                        cause.prefixed(format!("instance group {name} of model {model} {needs} but "))
                    );
                }
            }
            is_changed |= group.kind() != Kind::Auto;
        }
        if is_changed {
            placement.config.instance_group = groups;
        }
        match placement.instances() {
            Some(total) if total > MAX_INSTANCES => Err(Error::invalid(format!(
                "`instance_group` comes to {total} instances on these GPUs, and the limit is {MAX_INSTANCES}"
            ))),
            _ => Ok(placement),
        }
    }

    /// The instance count. `None` if the runtime chooses it, in which case none is on a GPU.
    pub fn instances(&self) -> Option<usize> {
        config::instance_count(&self.config)
    }

    pub fn device(&self, mut instance: usize) -> Device {
        let groups = &self.config.instance_group;
        let working = groups.iter().filter(|group| !group.passive);
        let holder = working.clone().find(|group| {
            let after = instance.checked_sub(config::group_size(group));
            instance = after.unwrap_or(instance);
            after.is_none()
        });
        let Some(group) = holder.or(working.clone().next()).or(groups.first()) else { return Device::Cpu };
        match group.kind() {
            Kind::Gpu => Device::Gpu(group.gpus[instance % group.gpus.len()] as usize),
            Kind::Model => Device::Model,
            Kind::Cpu | Kind::Auto => Device::Cpu,
        }
    }

    pub fn uses_gpus(&self) -> bool {
        self.devices().any(|device| matches!(device, Device::Gpu(_)))
    }

    /// How many batches an instance of a native model holds at once. On a GPU, the next is copied
    /// while one runs, unless the model is to see a sequence's steps one by one.
    pub fn batches_in_flight(&self) -> usize {
        let is_sequence =
            matches!(self.config.scheduling_choice, Some(SchedulingChoice::SequenceBatching(_)));
        if !is_sequence && self.devices().all(|device| matches!(device, Device::Gpu(_))) { 2 } else { 1 }
    }

    fn devices(&self) -> impl Iterator<Item = Device> {
        (0..self.instances().unwrap_or(1)).map(|instance| self.device(instance))
    }

    /// Logs a fall back to the CPU: once in all if the machine has no GPU, and otherwise each time,
    /// since a GPU is then being left idle.
    pub fn report(&self) {
        static NO_GPU: Once = Once::new();
        let Some(cause) = &self.fallback else { return };
        match crate::gpus() {
            Ok(_) => tracing::warn!(model = self.config.name, "KIND_AUTO falls back to the CPU: {cause}"),
            Err(_) => {
                NO_GPU.call_once(|| tracing::info!("KIND_AUTO falls back to the CPU: {}", cause.message()))
            }
        }
    }
}

/// The GPUs that `group` runs on: at least one.
fn choose(group: &ModelInstanceGroup, usable: Result<Vec<usize>>) -> Result<Vec<i32>> {
    let usable = usable.map_err(|cause| cause.prefixed("no GPUs are available: "))?;
    let is_usable = |id: i32| usize::try_from(id).is_ok_and(|id| usable.contains(&id));
    match group.gpus.iter().find(|&&id| !is_usable(id)) {
        Some(&id) => Err(no_such_gpu(id.into(), &usable).prefixed("specifies ")),
        None if usable.is_empty() => Err(Error::invalid("no GPUs are available")),
        None if group.gpus.is_empty() => Ok(usable.iter().map(|&id| id as i32).collect()),
        None => Ok(group.gpus.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::Device::{Cpu, Gpu, Model};
    use super::*;

    fn place(groups: &str, auto: Auto, gpus: &[usize]) -> Result<Placement> {
        let config =
            config::parse(format!("name: 'm' instance_group [{groups}]").as_bytes(), "test").unwrap();
        let usable = || Some(gpus.to_vec()).filter(|gpus| !gpus.is_empty());
        Placement::new(&config, auto, || usable().ok_or_else(|| Error::invalid("no driver")))
    }

    fn devices(groups: &str, auto: Auto, gpus: &[usize]) -> Vec<Device> {
        place(groups, auto, gpus).unwrap().devices().collect()
    }

    #[test]
    fn instances_cover_the_gpus_before_doubling_up() {
        assert_eq!(devices("", Auto::Gpus(1), &[0, 2]), [Gpu(0), Gpu(2)]);
        assert_eq!(devices("", Auto::Gpus(2), &[0]), [Gpu(0), Gpu(0)]);
        assert_eq!(devices("{ count: 2 }", Auto::Gpus(1), &[0, 1]), [Gpu(0), Gpu(1), Gpu(0), Gpu(1)]);
    }

    #[test]
    fn groups_keep_their_order_and_passive_ones_get_no_instance() {
        let groups = "{ kind: KIND_CPU count: 2 }, { passive: true }, { kind: KIND_GPU gpus: [2, 1] }, \
                      { kind: KIND_MODEL }";
        assert_eq!(devices(groups, Auto::Cpu, &[0, 1, 2]), [Cpu, Cpu, Gpu(2), Gpu(1), Model]);
    }

    #[test]
    fn auto_falls_back_with_the_reason_and_changes_nothing() {
        let without = place("", Auto::Gpus(1), &[]).unwrap();
        assert!(without.config.instance_group.is_empty() && without.device(5) == Cpu);
        assert!(without.fallback.unwrap().message().ends_with("no driver"));
        let beyond = place("{ gpus: [0, 3] count: 2 }", Auto::Gpus(1), &[0]).unwrap();
        assert_eq!((beyond.instances(), beyond.device(1)), (Some(2), Cpu));
        assert!(beyond.fallback.unwrap().message().contains("gpu id 3"));
    }

    #[test]
    fn a_model_that_places_itself_keeps_the_runtimes_count() {
        let placement = place("", Auto::Model, &[0, 1]).unwrap();
        assert_eq!((placement.instances(), placement.device(3)), (None, Model));
        assert_eq!(devices("{ gpus: 1 }", Auto::Model, &[0, 1]), [Gpu(1)]);
        assert_eq!(devices("", Auto::Model, &[]), [Cpu]);
    }

    #[test]
    fn what_is_missing_is_named() {
        let error = |groups, auto, gpus| place(groups, auto, gpus).unwrap_err().message().to_owned();
        assert_eq!(
            error("{ kind: KIND_GPU }", Auto::Gpus(1), &[]),
            "instance group m_0 of model m has kind KIND_GPU but no GPUs are available: no driver"
        );
        assert!(error("", Auto::OnlyGpus(1), &[]).contains("runs only on a GPU but no GPUs"));
        assert!(
            error("{ kind: KIND_GPU gpus: -1 }", Auto::Cpu, &[0]).contains("gpu id -1: the GPUs are [0]")
        );
        assert!(error("{ count: 600 }", Auto::Gpus(1), &[0, 1]).contains("1200 instances"));
    }

    #[test]
    fn a_cpu_model_does_not_open_the_driver() {
        let config = config::parse(b"instance_group { kind: KIND_CPU }", "test").unwrap();
        assert!(Placement::new(&config, Auto::Gpus(1), || unreachable!()).is_ok());
        assert!(Placement::new(&ModelConfig::default(), Auto::Cpu, || unreachable!()).is_ok());
    }

    #[test]
    fn placing_twice_changes_nothing() {
        let once = place("{}, { kind: KIND_CPU }", Auto::Gpus(3), &[0, 1]).unwrap().config;
        assert_eq!(Placement::new(&once, Auto::Gpus(1), || Ok(vec![0, 1])).unwrap().config, once);
    }
}
