headrace_layer(plan
  SOURCES
    check.cpp
    plan.cpp
    weight_store.cpp
  USES ir
)
