# cmake -DOUTPUT=file.cpp -DLAYER=cuda -DPATTERN=kernels/*.cuh -P embed_kernels.cmake: the kernels'
# text as C++ strings, which that layer's `kernel_headers` returns.
file(GLOB files ${PATTERN})
list(LENGTH files count)
set(rows "")
foreach(file ${files})
  get_filename_component(name ${file} NAME)
  file(READ ${file} text)
  string(APPEND rows "    {\"${name}\", R\"kernel(${text})kernel\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include <array>

#include \"gpu/kernel_header.h\"

namespace headrace::${LAYER} {

static constexpr std::array<gpu::KernelHeader, ${count}> kHeaders{{
${rows}}};

gpu::KernelHeaders kernel_headers() { return kHeaders; }

}  // namespace headrace::${LAYER}
")
