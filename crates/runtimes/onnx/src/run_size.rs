//! Chooses the batch size at which a model runs, when each change of size has to be planned for.
//!
//! Planning a network's convolutions can take as long as dozens of its runs, and a server's batches
//! differ in size all the time. So one size is held: smaller batches are padded to it, and larger ones
//! cut into pieces of it. Every other size keeps count of the time that it would have saved lately,
//! and takes over once that would pay for planning many times. All of these times are measured, so
//! where planning proves to be free, each batch soon runs at its own size.

use std::time::Duration;

/// So planning takes about a tenth of the time at worst.
const PAYBACK: f64 = 10.0;
/// In seconds, as all times here are, until it has been measured.
const ASSUMED_PLANNING: f64 = 0.05;
/// What one more piece costs beside its run.
const PIECE: f64 = 50e-6;
/// A larger batch runs as it is.
const MOST_ROWS: usize = 1024;

#[derive(Debug)]
pub struct RunSize {
    held: Option<usize>,
    /// The time of the run that planned for `held`, until it is known how much of that was planning.
    first_run: Option<f64>,
    planning: f64,
    /// From 1 row up to the largest batch that has come, so no size is tried that no batch has had.
    sizes: Vec<Size>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Size {
    /// The quickest run that had its plan ready.
    time: Option<f64>,
    saving: f64,
}

impl Default for RunSize {
    fn default() -> Self {
        Self { held: None, first_run: None, planning: ASSUMED_PLANNING, sizes: Vec::new() }
    }
}

impl RunSize {
    /// The size at which to run a batch of `rows`, which is not 0.
    pub fn choose(&mut self, rows: usize) -> usize {
        let Some(held) = self.held.filter(|_| rows <= MOST_ROWS) else { return rows };
        self.admit(rows);
        let times = self.least_times();
        let cost = |size: usize| rows.div_ceil(size) as f64 * (times[size - 1] + PIECE);
        let mut best = (held, PAYBACK * self.planning);
        for (size, Size { saving, .. }) in (1..).zip(&mut self.sizes) {
            *saving = (*saving + cost(held) - cost(size)).max(0.0);
            if *saving > best.1 {
                best = (size, *saving);
            }
        }
        best.0
    }

    /// Told of each run that succeeds.
    pub fn observe(&mut self, rows: usize, took: Duration) {
        if !(1..=MOST_ROWS).contains(&rows) {
            self.held = None;
            return;
        }
        self.admit(rows);
        if self.held.replace(rows) == Some(rows) {
            self.record(rows, took.as_secs_f64());
        } else {
            self.first_run = Some(took.as_secs_f64());
            self.sizes.iter_mut().for_each(|size| size.saving = 0.0);
        }
        if let Some(time) = self.sizes[rows - 1].time
            && let Some(first_run) = self.first_run.take()
        {
            // A kernel's first use also loads it, and moves the estimate only so far.
            let sample = (first_run - time).clamp(0.0, 4.0 * self.planning + 0.01);
            self.planning = (self.planning + sample) / 2.0;
        }
    }

    pub fn does_not_fit(&mut self, size: usize) {
        self.held = None;
        self.sizes.truncate(size / 2);
    }

    /// For when the shape of a row changes.
    pub fn forget(&mut self) {
        *self = Self { planning: self.planning, ..Self::default() };
    }

    fn admit(&mut self, rows: usize) {
        self.sizes.resize(self.sizes.len().max(rows), Size::default());
    }

    /// Fewer rows take no longer, and more take no longer each. So a time that was measured while the
    /// card was busy is put right by any later one.
    fn record(&mut self, rows: usize, took: f64) {
        self.sizes[rows - 1].time.get_or_insert(took);
        for (size, Size { time, .. }) in (1..).zip(&mut self.sizes) {
            *time = time.map(|time| time.min(took * size.max(rows) as f64 / rows as f64));
        }
    }

    /// The same two rules give the least that each size can take. A gloomier guess would keep a size
    /// from ever being tried.
    fn least_times(&self) -> Vec<f64> {
        let (mut times, mut least) = (vec![0.0; self.sizes.len()], 0.0f64);
        for (index, size) in self.sizes.iter().enumerate().rev() {
            least = least.max(size.time.unwrap_or(0.0) / (index + 1) as f64);
            times[index] = least * (index + 1) as f64;
        }
        for index in 1..times.len() {
            times[index] = times[index].max(times[index - 1]);
        }
        times
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    #[derive(Debug, Clone, Copy)]
    struct Card {
        launch: f64,
        row: f64,
        planning: f64,
    }

    #[derive(Default)]
    struct Spent {
        running: f64,
        planning: f64,
    }

    impl Card {
        fn random(random: &mut Rng) -> Self {
            let mut between = |least: f64, most: f64| least * (most / least).powf(random.f64());
            Self { launch: between(3e-4, 5e-3), row: between(5e-5, 2e-3), planning: between(0.01, 0.3) }
        }

        fn cost(self, rows: usize, size: usize) -> f64 {
            rows.div_ceil(size) as f64 * (self.launch + self.row * size as f64)
        }

        /// Runs are measured up to 5% slow, and now and then ten times.
        fn serve(self, policy: &mut RunSize, batches: &[usize], random: &mut Rng) -> Spent {
            let mut spent = Spent::default();
            for &rows in batches {
                let size = policy.choose(rows);
                assert!(size <= policy.sizes.len().max(rows));
                for _ in 0..rows.div_ceil(size) {
                    let planning = if policy.held == Some(size) { 0.0 } else { self.planning };
                    let noise = if random.u8(..) == 0 { 10.0 } else { 1.0 + random.f64() / 20.0 };
                    policy.observe(size, Duration::from_secs_f64(planning + noise * self.cost(size, size)));
                    spent.planning += planning;
                }
                spent.running += self.cost(rows, size);
            }
            spent
        }
    }

    fn traffic(random: &mut Rng, count: usize) -> Vec<usize> {
        let (most, kind) = (1 << random.u32(1..8), random.u8(..4));
        let batch = |turn: usize| match kind {
            0 => random.usize(1..=most),
            1 => random.usize(most * 3 / 4..=most),
            2 => [1, 1, most][turn % 3],
            _ if random.u8(..) < 4 => most,
            _ => random.usize(1..3),
        };
        (0..count).map(batch).collect()
    }

    #[test]
    fn it_does_nearly_as_well_as_the_best_single_size_whatever_came_before() {
        for seed in 0..40 {
            let (random, mut policy) = (&mut Rng::with_seed(seed), RunSize::default());
            let card = Card::random(random);
            card.serve(&mut policy, &traffic(random, 1000), random);
            let batches = traffic(random, 4000);
            let Spent { running, planning } = card.serve(&mut policy, &batches, random);
            let total = |size| batches.iter().map(|&rows| card.cost(rows, size)).sum();
            let best = (1..=128).map(total).fold(f64::MAX, f64::min);
            assert!(planning <= running / PAYBACK + 2.0 * card.planning, "seed {seed}: {planning} {running}");
            let settling = 3.0 * PAYBACK * card.planning;
            assert!(running + planning <= 1.25 * best + settling, "seed {seed}: {running} {planning} {best}");
        }
    }

    #[test]
    fn even_batches_end_up_unpadded() {
        let card = Card { launch: 1.5e-3, row: 3e-4, planning: 0.09 };
        let (random, mut policy) = (&mut Rng::with_seed(0), RunSize::default());
        for (rows, batches) in [(1, 3), (128, 20), (1, 30), (50, 300)] {
            card.serve(&mut policy, &vec![rows; batches], random);
            assert_eq!(policy.held, Some(rows));
        }
    }

    #[test]
    fn where_planning_is_free_little_is_padded() {
        let card = Card { launch: 1.5e-3, row: 3e-4, planning: 0.0 };
        let (random, mut policy) = (&mut Rng::with_seed(0), RunSize::default());
        let batches: Vec<usize> = (0..5000).map(|_| random.usize(1..=128)).collect();
        let unpadded: f64 = batches.iter().map(|&rows| card.cost(rows, rows)).sum();
        let running = card.serve(&mut policy, &batches, random).running;
        assert!(running <= 1.1 * unpadded, "{running} {unpadded}");
    }
}
