headrace_layer(ir USES base)
