headrace_layer(compat USES encoding)
target_link_libraries(headrace_compat PUBLIC headrace)
