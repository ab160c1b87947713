//! Turns a row's totals, its margins, into what the objective predicts.

#[derive(Debug, Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    Identity,
    /// Of the margin times this.
    Sigmoid(f64),
    Softmax,
    Exp,
    Softplus,
    /// The square, with the margin's sign.
    SignedSquare,
    /// 1 above zero, and otherwise 0.
    Step,
    /// Keeps quantiles from crossing.
    Sorted,
}

impl Link {
    pub fn apply(self, margins: &mut [f64], is_single: bool) {
        let mut map =
            |link: &dyn Fn(f64) -> f64| margins.iter_mut().for_each(|margin| *margin = link(*margin));
        match self {
            Self::Identity => {}
            // Near one half, the class depends on how this is rounded.
            Self::Sigmoid(scale) if is_single => {
                map(&|it| (1.0 / (1.0 + ((-scale * it) as f32).exp())).into())
            }
            Self::Sigmoid(scale) => map(&|it| 1.0 / (1.0 + (-scale * it).exp())),
            Self::Exp => map(&f64::exp),
            Self::Softplus => map(&|it| it.exp().ln_1p()),
            Self::SignedSquare => map(&|it| it * it.abs()),
            Self::Step => map(&|it| f64::from(it > 0.0)),
            Self::Sorted => margins.sort_by(f64::total_cmp),
            Self::Softmax => {
                let highest = margins.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                margins.iter_mut().for_each(|margin| *margin = (*margin - highest).exp());
                let sum: f64 = margins.iter().sum();
                margins.iter_mut().for_each(|power| *power /= sum);
            }
        }
    }
}
