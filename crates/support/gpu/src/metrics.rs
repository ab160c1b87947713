//! What NVML says of each GPU. It numbers all of the machine's cards in its own order, whatever
//! `CUDA_VISIBLE_DEVICES` says, so they are matched by PCI address.

use std::sync::OnceLock;

use nvml_wrapper::Nvml;

/// A figure that the card does not report is `None`.
#[derive(Debug, Clone, PartialEq)]
pub struct Reading {
    pub uuid: String,
    /// From 0 to 1.
    pub utilisation: Option<f64>,
    pub total_bytes: Option<f64>,
    pub used_bytes: Option<f64>,
    pub watts: Option<f64>,
    pub watts_limit: Option<f64>,
    /// Since the driver was loaded.
    pub joules: Option<f64>,
}

/// One for each GPU that the server can see. It blocks.
pub fn readings() -> Vec<Reading> {
    static NVML: OnceLock<Option<Nvml>> = OnceLock::new();
    let Ok(gpus) = crate::gpus() else { return Vec::new() };
    let warn = |error: &_| tracing::warn!("there are no GPU metrics, as NVML cannot be started: {error}");
    let Some(nvml) = NVML.get_or_init(|| Nvml::init().inspect_err(warn).ok()) else { return Vec::new() };
    let read = |gpu: &crate::Gpu| {
        let card = nvml.device_by_pci_bus_id(gpu.pci_address.as_str()).ok()?;
        let memory = card.memory_info().ok();
        Some(Reading {
            uuid: card.uuid().ok()?,
            utilisation: card.utilization_rates().ok().map(|percent| f64::from(percent.gpu) / 100.0),
            total_bytes: memory.as_ref().map(|memory| memory.total as f64),
            used_bytes: memory.as_ref().map(|memory| memory.used as f64),
            watts: card.power_usage().ok().map(|milliwatts| f64::from(milliwatts) / 1e3),
            watts_limit: card.power_management_limit().ok().map(|milliwatts| f64::from(milliwatts) / 1e3),
            joules: card.total_energy_consumption().ok().map(|millijoules| millijoules as f64 / 1e3),
        })
    };
    let mut readings: Vec<Reading> = gpus.iter().filter_map(read).collect();
    // Slices of one card share its address.
    readings.dedup_by(|a, b| a.uuid == b.uuid);
    readings
}
