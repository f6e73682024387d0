headrace_layer(base)
target_link_libraries(headrace_base PUBLIC Threads::Threads)
