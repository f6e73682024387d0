add_subdirectory(os)
headrace_layer(base USES os encoding EXCEPT ^os/)
