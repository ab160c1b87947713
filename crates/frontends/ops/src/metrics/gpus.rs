//! Triton's metrics of GPUs. Where there is none, they are absent.

use infermux_gpu::Reading;
use infermux_metrics::{Page, label};

type Figure = fn(&Reading) -> Option<f64>;

const FAMILIES: [(&str, &str, &str, Figure); 6] = [
    ("nv_gpu_utilization", "gauge", "The share of the time that the GPU is busy", |gpu| gpu.utilisation),
    ("nv_gpu_memory_total_bytes", "gauge", "The GPU's memory", |gpu| gpu.total_bytes),
    ("nv_gpu_memory_used_bytes", "gauge", "The GPU's memory in use", |gpu| gpu.used_bytes),
    ("nv_gpu_power_usage", "gauge", "The GPU's power draw, in watts", |gpu| gpu.watts),
    ("nv_gpu_power_limit", "gauge", "The GPU's power limit, in watts", |gpu| gpu.watts_limit),
    ("nv_energy_consumption", "counter", "The GPU's energy use, in joules", |gpu| gpu.joules),
];

/// It blocks.
pub fn write(page: &mut Page) {
    if infermux_gpu::gpus().is_err() {
        return;
    }
    let (used, total) = infermux_gpu::pinned_bytes();
    page.single("nv_pinned_memory_pool_total_bytes", "gauge", "The most host memory to be pinned", total);
    page.single("nv_pinned_memory_pool_used_bytes", "gauge", "The host memory that is pinned", used);
    let readings = infermux_gpu::readings();
    for (name, kind, help, figure) in FAMILIES {
        let family = page.family(name, kind, help);
        for (gpu, value) in readings.iter().filter_map(|gpu| Some((gpu, figure(gpu)?))) {
            family.sample(label("gpu_uuid", &gpu.uuid), value);
        }
    }
}
