headrace_layer(cpu
  SOURCES
    backend.cpp
  USES plan
)
