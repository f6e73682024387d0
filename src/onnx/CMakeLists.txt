headrace_layer(onnx
  SOURCES
    functions.cpp
    link.cpp
    parse.cpp
    tensor_proto.cpp
  USES base
)
