headrace_layer(cuda
  SOURCES
    absent.cpp
  USES plan
)
