//! Chooses how a folder is served, and says what MLflow's `predict` would return for it.

use std::path::{Component, Path, PathBuf};

use infermux_model::{Code, Error, MlflowPredictions, ModelSource, Result, Signature};
use memchr::memmem;

use crate::manifest::{Library, Manifest, invalid};
use crate::signature::Inputs;

#[derive(Debug)]
pub struct Flavour {
    kind: Kind,
    /// The model's file, or for `python_function` the folder.
    pub path: PathBuf,
    pub inputs: Inputs,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Anything with scikit-learn's interface, and the output that stands for `predict` if that is another.
    Estimator(Option<&'static str>),
    XgboostClassifier,
    /// A `Booster`, or a wrapper that returns what its booster does.
    Xgboost,
    Lightgbm,
    Onnx,
    PythonFunction,
}

impl Flavour {
    pub fn of(manifest: &Manifest, folder: &Path) -> Result<Self> {
        let inputs = Inputs::of(manifest)?;
        match native(manifest).filter(|_| inputs != Inputs::Nested) {
            Some((kind, library)) => Ok(Self { kind, path: folder.join(inside(&library.data)?), inputs }),
            None if manifest.flavors.python_function.is_some() => {
                Ok(Self { kind: Kind::PythonFunction, path: folder.into(), inputs })
            }
            None => Err(Error::new(Code::Unimplemented, "MLmodel has no flavour that can be served")
                .with_hint("the flavours are sklearn, xgboost, lightgbm, onnx and python_function")),
        }
    }

    /// `None` if only MLflow itself can run it.
    pub fn backend(&self) -> Option<&'static str> {
        match self.kind {
            Kind::Estimator(_) => Some("sklearn"),
            Kind::XgboostClassifier | Kind::Xgboost => Some("xgboost"),
            Kind::Lightgbm => Some("lightgbm"),
            Kind::Onnx => Some("onnxruntime"),
            Kind::PythonFunction => None,
        }
    }

    /// MLflow's loader trusts the types that `MLmodel` lists, so the settings must allow those first.
    pub fn check_trust(&self, manifest: &Manifest, source: &ModelSource) -> Result<()> {
        let libraries = [&manifest.flavors.sklearn, &manifest.flavors.lightgbm].into_iter().flatten();
        let mut in_skops =
            libraries.filter(|it| self.kind == Kind::PythonFunction && it.data.ends_with(".skops"));
        let listed = in_skops.find_map(|it| it.skops_trusted_types.as_deref()).unwrap_or_default();
        if listed.iter().all(|name| source.options.trusted_types.contains(name)) {
            return Ok(());
        }
        let message = format!("MLmodel would have skops trust these types: {}", listed.join(", "));
        Err(Error::new(Code::FailedPrecondition, message).with_hint(format!(
            "if you trust whoever made it, write `trusted_types = {listed:?}` under [models.{}] in the settings file",
            source.name
        )))
    }

    /// `signatures` are those of the loaded model.
    pub fn predictions(&self, signatures: &[Signature]) -> Result<MlflowPredictions> {
        let has = |output| signatures.first().is_some_and(|signature| signature.output(output).is_some());
        Ok(match self.kind {
            Kind::PythonFunction => {
                MlflowPredictions::Opaque { signature: signatures.len().saturating_sub(1) }
            }
            Kind::Onnx => MlflowPredictions::Outputs {
                takes_frames: (self.inputs != Inputs::Unknown).then_some(self.inputs != Inputs::Tensors),
            },
            Kind::Estimator(Some(output)) if !has(output) => {
                return Err(invalid(format!(
                    "its `predict_fn` needs the output '{output}', which the model lacks"
                )));
            }
            Kind::Estimator(Some(output)) => MlflowPredictions::Output(output),
            Kind::XgboostClassifier if !has("label") => MlflowPredictions::AboveHalf,
            Kind::Xgboost | Kind::Lightgbm if has("probabilities") => self.booster_predictions()?,
            _ => MlflowPredictions::Output(
                ["label", "prediction"].into_iter().find(|it| has(it)).unwrap_or("output"),
            ),
        })
    }

    /// A booster's `predict` gives what its objective does, which the outputs of a classifier do not show.
    fn booster_predictions(&self) -> Result<MlflowPredictions> {
        let file = std::fs::read(&self.path)
            .map_err(|error| Error::invalid(format!("cannot read the model's file: {error}")))?;
        let has = |mark: &str| memmem::find(&file, mark.as_bytes()).is_some();
        Ok(match self.kind {
            Kind::Xgboost if has("multi:softmax") => MlflowPredictions::Output("label"),
            Kind::Xgboost if has("multi:softprob") => MlflowPredictions::Output("probabilities"),
            Kind::Lightgbm if has("\nobjective=multiclass") => MlflowPredictions::Output("probabilities"),
            _ => MlflowPredictions::SecondClass,
        })
    }
}

/// The flavour that can run without MLflow, if it gives the answers that MLflow would.
fn native(manifest: &Manifest) -> Option<(Kind, &Library)> {
    let flavors = &manifest.flavors;
    let function = flavors.python_function.as_ref();
    let all = [
        ("sklearn", &flavors.sklearn),
        ("xgboost", &flavors.xgboost),
        ("lightgbm", &flavors.lightgbm),
        ("onnx", &flavors.onnx),
    ];
    let (name, library) = all.into_iter().find_map(|(name, library)| {
        let is_loader = function.is_none_or(|it| it.loader_module.strip_prefix("mlflow.") == Some(name));
        Some((name, library.as_ref().filter(|_| is_loader)?))
    })?;
    let has_params = manifest.signature.as_ref().is_some_and(|it| it.params.is_some());
    // The worker goes by the extension, and must not unpickle what is said to be skops.
    let is_named_rightly =
        library.serialization_format.as_deref() != Some("skops") || library.data.ends_with(".skops");
    let method = function.and_then(|it| it.predict_fn.as_deref()).unwrap_or("predict");
    let kind = match (name, library.model_class.as_deref(), method) {
        ("sklearn", _, "predict") if is_named_rightly => Kind::Estimator(None),
        ("sklearn", _, "predict_proba") if is_named_rightly => Kind::Estimator(Some("probabilities")),
        ("lightgbm", None | Some("lightgbm.basic.Booster"), "predict") => Kind::Lightgbm,
        ("lightgbm", _, "predict") if is_named_rightly => Kind::Estimator(None),
        ("onnx", _, "predict") => Kind::Onnx,
        // MLflow passes a request's `params` on to XGBoost's `predict`, and ignores them for the others.
        ("xgboost", class, "predict") if !has_params => match class.unwrap_or("xgboost.core.Booster") {
            "xgboost.sklearn.XGBClassifier" | "xgboost.sklearn.XGBRFClassifier" => Kind::XgboostClassifier,
            class if class.starts_with("xgboost.") => Kind::Xgboost,
            _ => return None,
        },
        _ => return None,
    };
    Some((kind, library))
}

fn inside(name: &str) -> Result<&Path> {
    let path = Path::new(name);
    match path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        true => Ok(path),
        false => Err(invalid(format!("the model's file, '{name}', is outside its folder"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOOSTER: &str = r#"
flavors:
  python_function: {loader_module: mlflow.xgboost, data: model.ubj}
  xgboost: {data: model.ubj, model_class: xgboost.core.Booster, code: null}
signature:
  inputs: '[{"type": "double", "name": "amount", "required": false}, {"type": "long", "name": 7}]'
  params: null
"#;

    fn flavour(text: &str) -> Result<Flavour> {
        Flavour::of(&Manifest::parse(text)?, Path::new("fraud"))
    }

    #[test]
    fn a_booster_needs_no_mlflow_and_keeps_its_columns() {
        let found = flavour(&format!("\u{feff}{}", BOOSTER.replace('\n', "\r\n"))).unwrap();
        assert_eq!((found.kind, &*found.path), (Kind::Xgboost, Path::new("fraud/model.ubj")));
        let columns: Vec<_> =
            found.inputs.columns().into_iter().map(|it| (it.name.unwrap(), it.optional)).collect();
        assert_eq!(columns, [("amount".into(), Some(true)), ("7".into(), None)]);
    }

    #[test]
    fn what_only_mlflow_can_answer_goes_to_mlflow() {
        for (usual, other) in [
            ("mlflow.xgboost", "my.loader"),
            ("xgboost.core.Booster", "my.Booster"),
            ("params: null", "params: '[]'"),
            ("\"double\"", "\"array\""),
        ] {
            assert_eq!(
                flavour(&BOOSTER.replace(usual, other)).unwrap().kind,
                Kind::PythonFunction,
                "{other}"
            );
        }
    }

    #[test]
    fn a_file_outside_the_folder_is_refused() {
        for name in ["../model.ubj", "/model.ubj"] {
            assert!(flavour(&BOOSTER.replace("model.ubj", name)).unwrap_err().message().contains("outside"));
        }
    }

    #[test]
    fn a_damaged_manifest_is_read_or_refused_in_one_line() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut text = BOOSTER.as_bytes()[..random.usize(BOOSTER.len() / 2..=BOOSTER.len())].to_vec();
            let place = random.usize(..text.len());
            text[place] = *random.choice(b"{}[]:,'\"&*!\n -").unwrap();
            if let Err(error) = flavour(str::from_utf8(&text).unwrap()) {
                assert!(error.message().contains("MLmodel") && !error.message().contains('\n'), "{error}");
            }
        }
    }
}
