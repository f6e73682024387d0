headrace_layer(passes
  SOURCES
    coalesce.cpp
    compile.cpp
    convolutions.cpp
    fusion.cpp
    gathers.cpp
    match.cpp
    merge_products.cpp
    positions.cpp
    recognise_attention.cpp
    recognise_gelu.cpp
    recognise_norms.cpp
    rewrite.cpp
    schedule.cpp
    sink_views.cpp
  USES ir
)
