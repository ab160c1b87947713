//! Which requests are traced.

use crate::context::Parent;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sampler {
    pub rate: f64,
    /// Whether to follow the caller's sampling decision, so that a trace is either complete or absent.
    pub follows_parent: bool,
}

impl Sampler {
    pub fn parent_or(rate: f64) -> Self {
        Self { rate, follows_parent: true }
    }

    /// From `OTEL_TRACES_SAMPLER`.
    pub fn named(name: &str, rate: f64) -> Option<Self> {
        let own = name.strip_prefix("parentbased_");
        let rate = match own.unwrap_or(name) {
            "always_on" => 1.0,
            "always_off" => 0.0,
            "traceidratio" => rate,
            _ => return None,
        };
        Some(Self { rate, follows_parent: own.is_some() })
    }

    pub fn takes(self, parent: Option<Parent>) -> bool {
        match parent {
            Some(parent) if self.follows_parent => parent.is_sampled,
            // Decided by the trace id's low bits, so that servers with one rate pick the same traces.
            Some(parent) => ((parent.trace as u64 >> 11) as f64) < self.rate * (1u64 << 53) as f64,
            None => fastrand::f64() < self.rate,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_decides_unless_the_sampler_says_otherwise() {
        let parent = |is_sampled| Some(Parent { trace: u128::MAX, span: 1, is_sampled });
        assert!(Sampler::parent_or(0.0).takes(parent(true)));
        assert!(!Sampler::parent_or(1.0).takes(parent(false)));
        assert!(Sampler::named("always_on", 0.0).unwrap().takes(parent(false)));
        assert!(!Sampler::named("traceidratio", 0.5).unwrap().takes(parent(true)));
        assert_eq!(Sampler::named("jaeger_remote", 1.0), None);
    }

    #[test]
    fn the_rate_is_the_share_that_is_taken() {
        fastrand::seed(1);
        let taken = (0..100_000).filter(|_| Sampler::parent_or(0.01).takes(None)).count();
        assert!((900..1100).contains(&taken), "{taken}");
    }
}
