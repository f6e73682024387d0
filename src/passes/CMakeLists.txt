headrace_layer(passes USES ir)
