//! No attribute and no input may panic or hang an operator. Their answers are compared with ONNX
//! Runtime's and the libraries' own by the end-to-end tests.

use tract_onnx::pb::AttributeProto;

use super::*;

const TREE: &str = "nodes_treeids=0,0,0 nodes_nodeids=0,1,2 nodes_featureids=1,0,0 nodes_values=.5,.0,.0 \
    nodes_modes=BRANCH_LEQ,LEAF,LEAF nodes_truenodeids=1,0,0 nodes_falsenodeids=2,0,0 \
    nodes_missing_value_tracks_true=1,0,0 base_values=.1 post_transform=LOGISTIC classlabels_int64s=3,4 n_targets=1 \
    class_treeids=0,0 class_nodeids=1,2 class_ids=0,0 class_weights=.2,.9 aggregate_function=SUM \
    target_treeids=0,0 target_nodeids=1,2 target_ids=0,0 target_weights=.2,.9";
const SVM: &str = "support_vectors=.1,.2,.3,.4 coefficients=.1,.2 rho=.1 prob_a=.1 prob_b=.2 kernel_type=RBF \
    kernel_params=.5,.0,.3 vectors_per_class=1,1 classlabels_strings=a,b n_supports=2";
const LINEAR: &str =
    "coefficients=.1,.2,.3,.4 intercepts=.1,.2 classlabels_ints=0,1 targets=2 post_transform=SOFTMAX";
const OTHERS: &str = "offset=.1,.2 scale=.1 imputed_value_floats=.1,.2 norm=L2 cats_int64s=0,1 zeros=1 \
    keys_floats=.1,.2 values_strings=a,b";

/// A sound node, with its attributes in every field that their text can be read into.
fn sound(name: &str) -> NodeProto {
    let text = match name {
        "CategoryMapper" => "cats_strings=a,b cats_int64s=0,1",
        _ if name.starts_with("Tree") => TREE,
        _ if name.starts_with("SVM") => SVM,
        _ if name.starts_with("Linear") => LINEAR,
        _ => OTHERS,
    };
    let attribute = |(name, values): (&str, &str)| {
        let mut it = AttributeProto { name: name.into(), s: values.into(), ..Default::default() };
        for value in values.split(',') {
            match (value.parse(), value.parse()) {
                (Ok(int), _) => it.ints.push(int),
                (_, Ok(float)) => it.floats.push(float),
                _ => it.strings.push(value.into()),
            }
        }
        AttributeProto { i: it.ints.first().copied().unwrap_or(0), ..it }
    };
    let attribute = text.split_whitespace().filter_map(|it| it.split_once('=')).map(attribute).collect();
    NodeProto { op_type: name.into(), attribute, ..Default::default() }
}

fn spoil(node: &mut NodeProto, random: &mut fastrand::Rng) {
    const INTS: [i64; 9] = [i64::MIN, -1, 0, 1, 2, 3, 70_000, 1 << 32, i64::MAX];
    let (index, int) = (random.usize(..node.attribute.len()), INTS[random.usize(..INTS.len())]);
    let (it, place) = (&mut node.attribute[index], random.usize(..3));
    match random.u8(..6) {
        0 => it.name.clear(),
        1 => drop((it.ints.pop(), it.floats.pop(), it.strings.pop())),
        2 if it.floats.is_empty() => it.ints.push(int),
        2 => it.floats.push(f32::NAN),
        3 => (it.i, it.s) = (int, vec![0xff]),
        4 => it.strings.iter_mut().skip(place).for_each(|text| *text = b"BRANCH_NEQ".into()),
        _ => it.ints.iter_mut().skip(place).take(1).for_each(|value| *value = int),
    }
}

fn run(node: &NodeProto, read: Reader, input: &Tensor) -> TractResult<TVec<TValue>> {
    let operator = read(&Attributes::new(node, &|_| bail!("no tensors")))?;
    let inputs: TVec<_> = (0..operator.arity()).map(|_| input.clone().into_tvalue()).collect();
    let node =
        Node { name: "test", operator, outputs: 1 + usize::from(node.op_type.ends_with("Classifier")) };
    let form = |it: &TValue| Form(it.datum_type(), it.shape().iter().map(TDim::from).collect());
    let promised = node.forms(&inputs.iter().map(form).collect::<Vec<_>>())?;
    let outputs = node.eval(&EvalContext::out_of_plan(), inputs)?;
    assert_eq!(outputs.iter().map(form).collect::<TVec<_>>(), promised);
    Ok(outputs)
}

#[test]
fn spoiled_attributes_and_odd_inputs_give_an_error_or_the_promised_shapes() {
    let inputs = [
        tensor2(&[[0.3f32, f32::NAN], [f32::INFINITY, -1.0]]),
        tensor2(&[[1i64, 0]]),
        tensor1(&[i64::MAX, i64::MIN]),
        tensor1(&[0.5f64, 2.0]),
        tensor2(&[[1f32]]),
        tensor0(1f32),
        tensor3(&[[[1f32, 2.0]]]),
        tensor1(&["a".to_owned(), "z".to_owned()]),
        Tensor::zero::<f32>(&[0, 2]).unwrap(),
        Tensor::zero::<f32>(&[2, 0]).unwrap(),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (name, read) in OPERATORS {
        assert!(inputs.iter().any(|input| run(&sound(name), read, input).is_ok()), "{name} never ran");
        for _ in 0..400 {
            let mut node = sound(name);
            (0..random.u8(..4)).for_each(|_| spoil(&mut node, &mut random));
            inputs.iter().for_each(|input| drop(run(&node, read, input)));
        }
    }
}

#[test]
fn a_tree_that_leads_back_to_its_root_is_refused() {
    let mut node = sound("TreeEnsembleRegressor");
    node.attribute.iter_mut().filter(|it| it.name == "nodes_truenodeids").for_each(|it| it.ints[0] = 0);
    let error = run(&node, trees::regressor, &tensor1(&[0f32, 0.0])).unwrap_err();
    assert_eq!(error.to_string(), "the branches of tree 0 lead in a circle");
}

#[test]
fn an_output_too_large_to_hold_is_refused_before_it_is_made() {
    let mut node = sound("OneHotEncoder");
    node.attribute
        .iter_mut()
        .filter(|it| it.name == "cats_int64s")
        .for_each(|it| it.ints = (0..1 << 15).collect());
    let error = run(&node, encoders::one_hot, &Tensor::zero::<i64>(&[1 << 14]).unwrap()).unwrap_err();
    assert!(error.to_string().contains("send fewer rows"));
}
