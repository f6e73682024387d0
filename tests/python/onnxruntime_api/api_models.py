"""The models of the tests that run on both ONNX Runtime and headrace."""

import onnx
import onnx.parser

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def model(text):
    opsets = '["": 21, "ai.onnx.ml": 3, "com.example": 1]'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}> {text}")


AFFINE = model("""affine (float[rows, 2] x, float[1] bias) => (float[rows, 2] y)
    <float[2] weight = {2, 3}, float[1] bias = {10}> {
    scaled = Mul(x, weight)
    y = Add(scaled, bias)
}""")
AFFINE.producer_name, AFFINE.model_version, AFFINE.doc_string = "tests", 7, "A line"
onnx.helper.set_model_props(AFFINE, {"labels": "a,b"})

MODELS = {
    "affine": AFFINE,
    "negate": model("m (float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }"),
    "rate": model("m (float[n, 3] x, float rate) => (float[n, 3] y) { y = Mul(x, rate) }"),
    "strings": model("m (string[n] x) => (string[n] y) { y = Identity(x) }"),
    "sequence": model("m (seq(float[n]) x) => (seq(float[n]) y) { y = SequenceErase(x) }"),
    "maps": model("""m (float[n, 2] x) => (seq(map(int64, float)) y) {
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 9]>(x)
    }"""),
    "int4": model("""m (int4[3] x) => (int4[3] y) <float one = {1}, float half = {0.5}> {
        real = DequantizeLinear(x, one)
        y = QuantizeLinear<output_dtype = 22>(real, half)
    }"""),
    "scale": model("""m (float[n] x) => (float[n] y) {
        doubled = Add(x, x)
        y = com.example.Scale<factor = 3.5>(doubled)
    }"""),
    "tail": model("""m (float[n] x) => (float[m] y) {
        largest = ReduceMax(x)
        skip = Cast<to = 7>(largest)
        negated = Neg(x)
        y = com.example.Tail(negated, skip)
    }"""),
    "random": model("m () => (float[4] y) { y = RandomUniform<shape = [4]>() }"),
    "endless": model("""m (float[1] x) => (float[1] y)
        <int64 trips = {1000000000000}, bool yes = {1}> {
        y = Loop(trips, yes, x) <body = f (int64 i, bool go, float[1] a) => (bool on, float[1] b) {
            on = Identity(go)
            b = Cos(a)
        }>
    }"""),
}


def serialised(name):
    return MODELS[name].SerializeToString()
