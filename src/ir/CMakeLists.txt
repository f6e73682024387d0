headrace_layer(ir
  SOURCES
    build_compute.cpp
    build_views.cpp
    decide_sizes.cpp
    fold_sizes.cpp
    layout.cpp
    primitive.cpp
    program.cpp
    reference.cpp
    reference_compute.cpp
    simplify.cpp
    simplify_elementwise.cpp
    simplify_views.cpp
    value.cpp
    window.cpp
  USES base
)
