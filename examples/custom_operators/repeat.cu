// A custom operator for CUDA. One input stays on the GPU; the other sets the shape of the output,
// and so is asked for on the host.
//
//   nvcc -std=c++20 repeat.cu -Iinclude -Lbuild/lib -lheadrace -o repeat
//   repeat MODEL.onnx     where the model has y = com.example.Repeat(x, times)
#include <array>
#include <iostream>

#include "headrace/headrace.h"

using namespace headrace;

__global__ void repeat_each(const float* x, float* y, int64_t times, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) y[i] = x[i / times];
}

static void repeat(KernelContext& context) {
  const Tensor& x = context.inputs()[0];
  const int64_t times = context.inputs()[1].elements<const int64_t>()[0];
  const int64_t count = x.element_count() * times;
  const Tensor y = context.output(0, DType::f32, {count});
  if (count == 0) return;
  repeat_each<<<(count + 255) / 256, 256, 0, context.stream()>>>(
      static_cast<const float*>(x.data()), static_cast<float*>(y.data()), times, count);
  if (const cudaError_t error = cudaGetLastError())
    throw Error(ErrorKind::device, cudaGetErrorString(error));
}

static CustomKernel make_repeat(const CustomNode& node) {
  if (node.input_types != std::vector{DType::f32, DType::i64})
    throw Error(ErrorKind::unsupported, "it takes a float32 tensor and an int64 count");
  return {repeat, {Memory::device, Memory::host}, {Memory::device}};
}

int main(int count, char** arguments) try {
  if (count != 2) throw std::invalid_argument("usage: repeat MODEL.onnx");
  SessionOptions options;
  options.device = Device::cuda();
  options.custom_operators.push_back({"com.example", "Repeat", make_repeat});
  const Session session = Session::from_file(arguments[1], options);
  std::array<float, 3> x{1, 2, 3};
  int64_t times = 2;
  const NamedTensors inputs{{"x", Tensor(DType::f32, {3}, x.data())},
                            {"times", Tensor(DType::i64, {1}, &times)}};
  const Tensor y = session.run(inputs).at(0);
  for (const float value : y.elements<float>()) std::cout << value << ' ';
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
