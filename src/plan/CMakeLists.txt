headrace_layer(plan USES ir)
