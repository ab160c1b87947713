//! Processor and memory use, from `/proc`. Where there is none, these metrics are absent.

use std::fs::read_to_string;

use infermux_engine::proc_bytes;
use infermux_metrics::Page;
use parking_lot::Mutex;

#[derive(Default)]
pub struct Machine {
    last: Mutex<Reading>,
}

#[derive(Default, Clone, Copy)]
struct Reading {
    busy_ticks: u64,
    all_ticks: u64,
    utilisation: f64,
}

impl Machine {
    pub fn write(&self, page: &mut Page) {
        if let Some(share) = self.utilisation() {
            page.single(
                "nv_cpu_utilization",
                "gauge",
                "The machine's processor use since the last scrape",
                share,
            );
        }
        let memory = |key| proc_bytes("meminfo", key);
        if let Some((total, available)) = memory("MemTotal:").zip(memory("MemAvailable:")) {
            page.single("nv_cpu_memory_total_bytes", "gauge", "The machine's memory", total);
            let used = total.saturating_sub(available);
            page.single("nv_cpu_memory_used_bytes", "gauge", "The machine's memory in use", used);
        }
    }

    fn utilisation(&self) -> Option<f64> {
        let stat = read_to_string("/proc/stat").ok()?;
        let ticks: Vec<u64> = stat.lines().next()?.split_whitespace().flat_map(str::parse).take(8).collect();
        let all_ticks: u64 = ticks.iter().sum();
        let busy_ticks = all_ticks - ticks.get(3..5)?.iter().sum::<u64>();
        let mut last = self.last.lock();
        if all_ticks > last.all_ticks {
            let share =
                busy_ticks.saturating_sub(last.busy_ticks) as f64 / (all_ticks - last.all_ticks) as f64;
            *last = Reading { busy_ticks, all_ticks, utilisation: share.min(1.0) };
        }
        Some(last.utilisation)
    }
}

pub fn process(page: &mut Page) {
    if let Some(resident) = proc_bytes("self/status", "VmRSS:") {
        page.single("process_resident_memory_bytes", "gauge", "The server's own resident memory", resident);
    }
    if let Some(seconds) = processor_seconds() {
        page.single("process_cpu_seconds_total", "counter", "The server's own processor time", seconds);
    }
}

fn processor_seconds() -> Option<f64> {
    let stat = read_to_string("/proc/self/stat").ok()?;
    // User and system time are the 12th and 13th fields after the name, which may hold spaces.
    let fields = stat.rsplit_once(')')?.1.split_whitespace();
    let ticks: u64 = fields.skip(11).take(2).flat_map(str::parse::<u64>).sum();
    Some(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}
