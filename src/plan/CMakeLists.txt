headrace_layer(plan
  SOURCES
    arena.cpp
    check.cpp
    cost.cpp
    lanes.cpp
    planner.cpp
    weight_store.cpp
  USES ir
)
