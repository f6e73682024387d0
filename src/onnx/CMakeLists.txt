headrace_layer(onnx
  SOURCES
    census.cpp
    external_files.cpp
    functions.cpp
    link.cpp
    parse.cpp
    pending_reads.cpp
    tensor_proto.cpp
  USES base
)
