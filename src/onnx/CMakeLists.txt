headrace_layer(onnx
  SOURCES
    link.cpp
    parse.cpp
    tensor_proto.cpp
  USES base
)
