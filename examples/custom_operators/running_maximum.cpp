// A custom operator for the CPU. In a session on a GPU it works too, on copies in host memory.
//
//   running_maximum MODEL.onnx     where the model has y = com.example.RunningMaximum(x)
#include <algorithm>
#include <array>
#include <iostream>
#include <numeric>

#include "headrace/headrace.h"

using namespace headrace;

static CustomKernel make_running_maximum(const CustomNode& node) {
  if (node.input_types != std::vector{DType::f32})
    throw Error(ErrorKind::unsupported, "it takes one float32 tensor");
  return {[](KernelContext& context) {
    const Tensor& x = context.inputs()[0];
    const auto values = x.elements<const float>();
    const auto results = context.output(0, x.dtype(), x.shape()).elements<float>();
    std::inclusive_scan(values.begin(), values.end(), results.begin(), std::ranges::max);
  }};
}

int main(int count, char** arguments) try {
  if (count != 2) throw std::invalid_argument("usage: running_maximum MODEL.onnx");
  const Session session = Session::from_file(
      arguments[1],
      {.custom_operators = {{"com.example", "RunningMaximum", make_running_maximum}}});
  std::array<float, 5> x{3, 1, 4, 1, 5};
  const Tensor y = session.run({{"x", Tensor(DType::f32, {5}, x.data())}}).at(0);
  for (const float value : y.elements<float>()) std::cout << value << ' ';
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
