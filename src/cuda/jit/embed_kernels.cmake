# cmake -DOUTPUT=file.cpp -DFOLDER=kernels -P embed_kernels.cmake: the kernels' text as C++ strings.
file(GLOB files ${FOLDER}/*.cuh)
set(rows "")
foreach(file ${files})
  get_filename_component(name ${file} NAME)
  file(READ ${file} text)
  string(APPEND rows "    {\"${name}\", R\"cuh(${text})cuh\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"cuda/jit/nvrtc_compiler.h\"

namespace headrace::cuda {

static constexpr KernelHeader kHeaders[] = {
${rows}};

std::span<const KernelHeader> kernel_headers() { return kHeaders; }

}  // namespace headrace::cuda
")
