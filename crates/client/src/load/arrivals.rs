//! When the requests of an open loop are due.

use std::time::Duration;

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Arrivals {
    /// Requests a second, on average.
    pub rate: f64,
    /// How many are due at the same moment.
    pub burst: u32,
    /// Gaps are all equal, rather than those of a Poisson process.
    pub steady: bool,
}

impl Arrivals {
    /// Times since the start, for ever.
    pub(super) fn times(self, seed: u64) -> impl Iterator<Item = Duration> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mean_gap = f64::from(self.burst) / self.rate;
        let bursts = std::iter::successors(Some(0.0), move |time| {
            Some(time + mean_gap * if self.steady { 1.0 } else { -(1.0 - random.f64()).ln() })
        });
        let duration = |time| Duration::try_from_secs_f64(time).unwrap_or(Duration::MAX);
        bursts.flat_map(move |time| std::iter::repeat_n(duration(time), self.burst as usize))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POISSON: Arrivals = Arrivals { rate: 1000.0, burst: 1, steady: false };

    fn gaps(arrivals: Arrivals, seed: u64) -> Vec<f64> {
        let times: Vec<_> = arrivals.times(seed).take(20_001).collect();
        times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect()
    }

    #[test]
    fn poisson_gaps_have_the_mean_and_the_spread_of_an_exponential() {
        let gaps = gaps(POISSON, 1);
        let mean = gaps.iter().sum::<f64>() / gaps.len() as f64;
        let variance = gaps.iter().map(|gap| (gap - mean).powi(2)).sum::<f64>() / gaps.len() as f64;
        assert!((mean / 1e-3 - 1.0).abs() < 0.03 && (variance.sqrt() / mean - 1.0).abs() < 0.03);
    }

    #[test]
    fn bursts_keep_the_average_rate() {
        let times = Arrivals { rate: 6.0, burst: 3, steady: true }.times(0);
        let milliseconds: Vec<_> = times.take(7).map(|time| time.as_millis()).collect();
        assert_eq!(milliseconds, [0, 0, 0, 500, 500, 500, 1000]);
    }

    #[test]
    fn the_seed_decides_the_times() {
        assert_eq!(gaps(POISSON, 7), gaps(POISSON, 7));
        assert_ne!(gaps(POISSON, 7), gaps(POISSON, 8));
    }
}
