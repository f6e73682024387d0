headrace_layer(ir USES base)
set_source_files_properties(quantized.cpp reference_compute.cpp
  PROPERTIES COMPILE_OPTIONS -ftree-vectorize)
