headrace_layer(ops
  SOURCES
    activations.cpp
    arrays.cpp
    attention.cpp
    casts.cpp
    composite.cpp
    convolutions.cpp
    detection.cpp
    determinant.cpp
    dictionary.cpp
    einsum.cpp
    elementwise.cpp
    forest.cpp
    formulas.cpp
    gathers.cpp
    generators.cpp
    image_files.cpp
    image_jpeg.cpp
    image_pnm.cpp
    images.cpp
    interpreter.cpp
    linear_attention.cpp
    loops.cpp
    losses.cpp
    lower.cpp
    microsoft_attention.cpp
    microsoft_blocks.cpp
    microsoft_fused.cpp
    microsoft_group_attention.cpp
    microsoft_norms.cpp
    microsoft_quantized.cpp
    ml.cpp
    ml_features.cpp
    ml_models.cpp
    ml_trees.cpp
    moves.cpp
    ngrams.cpp
    node.cpp
    normalization.cpp
    operators.cpp
    packing.cpp
    pooling.cpp
    products.cpp
    quantization.cpp
    quantized_products.cpp
    random.cpp
    recurrent.cpp
    reductions.cpp
    regex.cpp
    resize.cpp
    sampling.cpp
    scatters.cpp
    segment.cpp
    selections.cpp
    sequences.cpp
    shapes.cpp
    signals.cpp
    slices.cpp
    small_types.cpp
    strings.cpp
    support.cpp
    window.cpp
  USES onnx ir
)
require_static_library(pcre2-8 libpcre2-dev)
require_static_library(jpeg libjpeg-dev)
target_link_libraries(headrace_ops PRIVATE ${pcre2-8_ARCHIVE} ${jpeg_ARCHIVE})
target_link_options(headrace_ops INTERFACE LINKER:--exclude-libs,libpcre2-8.a
                                           LINKER:--exclude-libs,libjpeg.a)
# stb_image lets a BMP's pixels name colours that its palette, on the stack, was never given.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-ftrivial-auto-var-init=zero CAN_ZERO_LOCALS)
if(CAN_ZERO_LOCALS)
  set_property(SOURCE image_files.cpp PROPERTY COMPILE_OPTIONS -ftrivial-auto-var-init=zero)
endif()
