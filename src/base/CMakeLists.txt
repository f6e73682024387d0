headrace_layer(base
  SOURCES
    dim.cpp
    dim_proofs.cpp
    dtype.cpp
    elements.cpp
    fail.cpp
    file.cpp
    key.cpp
    memory.cpp
    polynomial.cpp
    strided.cpp
    symbols.cpp
    tensor.cpp
    text.cpp
    thread_pool.cpp
)
target_link_libraries(headrace_base PUBLIC Threads::Threads)
