headrace_layer(encoding)
