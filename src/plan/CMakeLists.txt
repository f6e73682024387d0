headrace_layer(plan
  SOURCES
    check.cpp
    cost.cpp
    lanes.cpp
    plan.cpp
    weight_store.cpp
  USES ir
)
