# Each face adds the engine: the shared library, or for the C library its own copy.
headrace_layer(compat USES encoding)
