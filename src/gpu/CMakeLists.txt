headrace_layer(gpu USES plan)

# Builds the text of the layer's kernels/*.<extension> into it, for its run-time compiler.
function(embed_kernels layer extension)
  set(pattern ${CMAKE_CURRENT_SOURCE_DIR}/kernels/*.${extension})
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/embed_kernels.cmake)
  set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded_kernels.cpp)
  file(GLOB kernels CONFIGURE_DEPENDS ${pattern})
  add_custom_command(
    OUTPUT ${embedded}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedded} -DLAYER=${layer} -DPATTERN=${pattern} -P ${script}
    DEPENDS ${kernels} ${script}
    VERBATIM)
  target_sources(headrace_${layer} PRIVATE ${embedded})
endfunction()
