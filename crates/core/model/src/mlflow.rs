//! What the runtime of MLflow's folders tells the front end of MLflow's routes.

/// How to make, from a model's outputs, what MLflow's `predict` would return.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MlflowPredictions {
    /// The output of this name.
    Output(&'static str),
    /// The second column of `probabilities`.
    SecondClass,
    /// Whether each value of `prediction` is above 0.5.
    AboveHalf,
    /// All the outputs, and by row if the model is given a frame. With no signature, the request decides that.
    Outputs { takes_frames: Option<bool> },
    /// MLflow itself runs the model. This signature takes a message whose head is the request's content
    /// type, and answers with the whole JSON body.
    Opaque { signature: usize },
}
