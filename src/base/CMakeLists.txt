add_subdirectory(os)
headrace_layer(base USES os EXCEPT ^os/)
