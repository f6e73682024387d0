headrace_layer(ops
  SOURCES
    elementwise.cpp
    lower.cpp
    node.cpp
    operators.cpp
  USES onnx ir
)
