headrace_layer(lower USES onnx ir)
