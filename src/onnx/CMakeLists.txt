headrace_layer(onnx USES base)
