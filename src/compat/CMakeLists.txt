headrace_layer(compat)
target_link_libraries(headrace_compat PUBLIC headrace)
