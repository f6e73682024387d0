headrace_layer(gpu USES plan)
