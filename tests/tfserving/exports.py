"""Exports the models of these tests, and records what TensorFlow itself computes with them.

Importing TensorFlow takes seconds, so this runs once, in a process of its own, and is cached.
"""

import base64
import json
import subprocess
import sys
from pathlib import Path

ROWS = [[0.5, -1.25, 3.0, 0.1], [2.0, 0.0, -0.75, 1e-3]]
PETS = [{"word": "cat", "weight": 4.5}, {"word": "zebra", "weight": 300.0}]
DTYPES = {
    **{name: [1.5, -2.0] for name in ("float16", "bfloat16", "float32", "float64")},
    **{name: [-128, 127] for name in ("int8", "int16", "int32", "qint8")},
    **{name: [0, 255] for name in ("uint8", "uint16", "uint32")},
    "int64": [-(2**63), 2**63 - 1],
    "uint64": [0, 2**64 - 1],
    "bool": [True, False],
    "string": ["né", ""],
    "complex64": [1 + 2j, -3j],
    "complex128": [1 + 2j, -3j],
}
ADD_ONE_OP = """
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

static void compute(void* kernel, TF_OpKernelContext* context) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor* x;
  TF_GetInput(context, 0, &x, status);
  int64_t count = TF_TensorElementCount(x);
  TF_Tensor* y = TF_AllocateOutput(context, 0, TF_FLOAT, &count, 1, count * sizeof(float), status);
  for (int64_t i = 0; i < count; i++) ((float*)TF_TensorData(y))[i] = ((float*)TF_TensorData(x))[i] + 1;
  TF_DeleteTensor(x);
  TF_DeleteTensor(y);
  TF_DeleteStatus(status);
}

__attribute__((constructor)) static void register_op() {
  TF_Status* status = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("PlusOne");
  TF_OpDefinitionBuilderAddInput(op, "x: float");
  TF_OpDefinitionBuilderAddOutput(op, "y: float");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, status);
  TF_RegisterKernelBuilder("PlusOne", TF_NewKernelBuilder("PlusOne", "CPU", 0, compute, 0), status);
  TF_DeleteStatus(status);
}
"""


def export_all(folder):
    done = subprocess.run([sys.executable, __file__, folder], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]


def save(name, module=None, **signatures):
    """Each signature is a function and the specs of its arguments."""
    concrete = {
        key: tf.function(body).get_concrete_function(*specs) for key, (body, *specs) in signatures.items()
    }
    tf.saved_model.save(module or tf.Module(), f"{name}/1", signatures=concrete)


def call(name, signature="serving_default", **inputs):
    model = tf.saved_model.load(f"{name}/1")
    outputs = model.signatures[signature](**{key: tf.constant(value) for key, value in inputs.items()})
    return {key: value.numpy() for key, value in outputs.items()}


def example(word, weight):
    message = tf.train.Example()
    message.features.feature["word"].bytes_list.value.append(word.encode())
    message.features.feature["weight"].float_list.value.append(weight)
    return message


def keras_models():
    import keras

    keras.utils.set_random_seed(1)
    layers = [keras.layers.Dense(8, "relu"), keras.layers.Dropout(0.5), keras.layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((4,), name="features"), *layers])
    model.export("keras/1", verbose=False)
    model.save("model.keras")
    tf.saved_model.save(model, "lost_variables/1")
    return call("keras", features=ROWS)["output_0"].tolist()


def image_model():
    def describe(jpeg):
        pixels = tf.map_fn(lambda one: tf.io.decode_jpeg(one, channels=3), jpeg, fn_output_signature=tf.uint8)
        corners = tf.map_fn(lambda one: tf.io.encode_png(one[:2, :2]), pixels, fn_output_signature=tf.string)
        return {"colour": tf.reduce_mean(tf.cast(pixels, tf.float32), [1, 2]), "corner_bytes": corners}

    save("image", serving_default=(describe, tf.TensorSpec([None], tf.string)))
    jpeg = tf.io.encode_jpeg(tf.cast(tf.reshape(tf.range(32 * 32 * 3) % 251, [32, 32, 3]), tf.uint8)).numpy()
    outputs = call("image", jpeg=[jpeg])
    encoded = [base64.b64encode(data).decode() for data in (jpeg, outputs["corner_bytes"][0])]
    return {"jpeg": encoded[0], "corner": encoded[1], "colour": outputs["colour"][0].tolist()}


def vocabulary():
    Path("words.txt").write_text("dog\ncat\nbird\n")
    index = tf.lookup.TextFileIndex
    words = tf.lookup.TextFileInitializer(
        "words.txt", tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    return tf.lookup.StaticHashTable(words, -1)


def example_model():
    module = tf.Module()
    module.table, module.scale = vocabulary(), tf.Variable(0.3)

    def value(inputs):
        spec = {"word": tf.io.FixedLenFeature([], tf.string), "weight": tf.io.FixedLenFeature([], tf.float32)}
        features = tf.io.parse_example(inputs, spec)
        return tf.cast(module.table.lookup(features["word"]), tf.float32) + features["weight"] * module.scale

    def classify(inputs):
        large = tf.sigmoid(value(inputs) - 3)
        classes = tf.tile([["large", "small"]], [tf.size(inputs), 1])
        return {"classes": classes, "scores": tf.stack([large, 1 - large], 1)}

    texts = tf.TensorSpec([None], tf.string)
    save(
        "pets",
        module,
        serving_default=(classify, texts),
        size=(lambda inputs: {"outputs": value(inputs)}, texts),
    )
    inputs = [example(**pet).SerializeToString() for pet in PETS]
    scores, sizes = call("pets", inputs=inputs)["scores"], call("pets", "size", inputs=inputs)["outputs"]
    return {"scores": scores.tolist(), "sizes": sizes.tolist()}


def identities():
    """Returns each datatype's values as `make_tensor_proto` sends them: as an array, and one by one."""
    save("types", **{name: (lambda x: {"y": tf.identity(x)}, tf.TensorSpec([None], name)) for name in DTYPES})
    protos = {}
    for name, values in DTYPES.items():
        dtype = tf.as_dtype(name)
        array = np.array(values, np.int8 if dtype.is_quantized else dtype.as_numpy_dtype)
        made = [tf.make_tensor_proto(part, dtype) for part in (array, array[:1], array[1:])]
        protos[name] = [proto.SerializeToString().hex() for proto in made]
    return protos


def shapes_model():
    vector, matrix = tf.TensorSpec([None]), tf.TensorSpec([None, None])
    save(
        "shapes",
        serving_default=(lambda a, b: {"sum": a + b, "difference": a - b}, vector, vector),
        total=(lambda x: {"total": tf.reduce_sum(x)}, vector),
        positive=(lambda x: {"kept": tf.boolean_mask(x, x > 0)}, vector),
        uneven=(lambda x: {"all": x, "first": x[:1]}, vector),
        pinned=(lambda x: {"y": tf.reshape(x, [2, 3])}, tf.TensorSpec([2, 3])),
        constant=(lambda: {"answer": tf.constant(42)},),
        seen=(lambda x: {"rows": tf.fill(tf.shape(x)[:1], tf.shape(x)[0]), "x": x}, matrix),
        offset=(lambda x, by: {"y": x + by}, vector, vector),
    )
    saved = saved_model_pb2.SavedModel.FromString(Path("shapes/1/saved_model.pb").read_bytes())
    saved.meta_graphs[0].signature_def["offset"].defaults["by"].CopyFrom(tf.make_tensor_proto([100.0]))
    Path("shapes/1/saved_model.pb").write_bytes(saved.SerializeToString())


def counter_model():
    module = tf.Module()
    module.count = tf.Variable(0, dtype=tf.int64)

    def spin(turns):
        """Counts the call, and then takes as long as it is told to."""
        start = (module.count.assign_add(1) * 0, 1.0)
        return {
            "x": tf.while_loop(lambda turn, _: turn < turns, lambda turn, x: (turn + 1, tf.sin(x)), start)[1]
        }

    whole = tf.TensorSpec([], tf.int64)
    add = (lambda amount: {"count": module.count.assign_add(amount)}, whole)
    save("counter", module, serving_default=add, spin=(spin, whole))


def warmup_files():
    def write(name, logs):
        with tf.io.TFRecordWriter(name) as writer:
            for log in logs:
                writer.write(log.SerializeToString())

    add = PredictionLog()
    add.predict_log.request.inputs["amount"].CopyFrom(tf.make_tensor_proto(5, tf.int64))
    write("counter.warmup", [add, add])
    write("too_many.warmup", [add] * 1001)
    classify, regress = PredictionLog(), PredictionLog()
    classify.classify_log.request.input.example_list.examples.append(example(**PETS[0]))
    regress.regress_log.request.input.example_list.examples.append(example(**PETS[0]))
    regress.regress_log.request.model_spec.signature_name = "size"
    write("pets.warmup", [classify, regress])


def version_one_models():
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        words = v1.placeholder(tf.string, [None])
        ids = vocabulary().lookup(words) + v1.Variable(10, dtype=tf.int64, use_resource=False)
        sparse = v1.sparse_placeholder(tf.float32)
        define = v1.saved_model.predict_signature_def
        signatures = {
            "serving_default": define({"words": words}, {"ids": ids}),
            "sparse": define({"x": sparse}, {"y": tf.sparse.reduce_sum(sparse)}),
        }
        session.run(v1.global_variables_initializer())
        assets = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        builder = v1.saved_model.Builder("tagged/1")
        builder.add_meta_graph_and_variables(
            session, ["serve", "edge"], signatures, assets, main_op=v1.tables_initializer()
        )
        builder.save()
    with tf.Graph().as_default() as graph:
        tf.identity(v1.placeholder(tf.float32, [None, 2], "x") * 3 + 1, "y")
        Path("model.graphdef").write_bytes(graph.as_graph_def().SerializeToString())


def custom_op_model():
    Path("plus_one.cc").write_text(ADD_ONE_OP)
    flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
    subprocess.run(["c++", "-shared", "-fPIC", "plus_one.cc", "-o", "plus_one.so", *flags], check=True)
    ops = tf.load_op_library(str(Path("plus_one.so").resolve()))
    save("custom", serving_default=(lambda x: {"y": ops.plus_one(x)}, tf.TensorSpec([None])))


if __name__ == "__main__":
    import os

    import numpy as np
    import tensorflow as tf
    from tensorflow.core.protobuf import saved_model_pb2
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    os.chdir(sys.argv[1])
    expected = {
        "keras": keras_models(),
        "image": image_model(),
        "pets": example_model(),
        "types": identities(),
    }
    Path("expected.json").write_text(json.dumps(expected))
    for export in (shapes_model, counter_model, warmup_files, version_one_models, custom_op_model):
        export()
