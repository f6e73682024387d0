#include "ceilings.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <protozero/pbf_writer.hpp>
#include <random>

#include "headrace/system.h"

namespace headrace::cli {
namespace {

using protozero::pbf_writer;

constexpr int kCalls = 12;

/// Bytes that make varied, ordinary numbers of any type. A GPU runs faster on zeros.
Tensor filled(DType dtype, std::vector<int64_t> shape) {
  Tensor tensor(dtype, std::move(shape));
  std::mt19937_64 random;
  auto* const bytes = static_cast<char*>(tensor.data());
  for (size_t at = 0; at < tensor.byte_count(); at += sizeof(uint64_t)) {
    const uint64_t word = (random() & 0x8787878787878787) | 0x3838383838383838;
    std::memcpy(bytes + at, &word, sizeof word);
  }
  return tensor;
}

// The numbers below are those of onnx.proto's fields.
void declare(pbf_writer value, const char* name, DType dtype) {
  value.add_string(1, name);
  pbf_writer type(value, 2);
  pbf_writer(type, 1).add_int32(1, static_cast<int>(dtype));
}

void write_weights(pbf_writer initializer, const Tensor& weights) {
  initializer.add_packed_int64(1, weights.shape().begin(), weights.shape().end());
  initializer.add_int32(2, static_cast<int>(weights.dtype()));
  initializer.add_string(8, "w");
  initializer.add_bytes(9, static_cast<const char*>(weights.data()), weights.byte_count());
}

/// `y = operation(x)`, or `operation(x, w)`.
struct Probe {
  const char* operation;
  Tensor x;
  std::optional<Tensor> w;
  DType result;

  std::string model() const {
    std::string bytes;
    pbf_writer model(bytes);
    model.add_int64(1, 8);
    pbf_writer(model, 8).add_int64(2, 17);
    {
      pbf_writer graph(model, 7);
      write_node({graph, 1});
      if (w) write_weights({graph, 5}, *w);
      declare({graph, 11}, "x", x.dtype());
      declare({graph, 12}, "y", result);
    }
    return bytes;
  }

  void write_node(pbf_writer node) const {
    node.add_string(1, "x");
    if (w) node.add_string(1, "w");
    node.add_string(2, "y");
    node.add_string(4, operation);
  }
};

/// The best rate of `work` in several calls, by the clock that profiles use. The result has the
/// shape of `x`.
double best_rate(const Probe& probe, const SessionOptions& options, double Profile::Step::* work) {
  const std::string model = probe.model();
  const Session session = Session::from_bytes(std::as_bytes(std::span(model)), options);
  const Device device = session.device();
  const NamedTensors inputs{{"x", device == Device::cpu() ? probe.x : copy_to(probe.x, device)}};
  const RunOptions profiled{
      .output_buffers = {{"y", allocate(device, probe.result, probe.x.shape())}},
      .profile = std::make_shared<Profile>()};
  for (int i = 0; i < kCalls; ++i) session.run(inputs, profiled);
  double best = 0;
  for (const Profile::Call& call : profiled.profile->calls()) {
    for (const Profile::Step& step : call.steps)
      best = std::max(best, step.*work / std::max(step.duration, 1e-3) * 1e6);
  }
  return best;
}

/// A GPU's own copy can be faster than any kernel that is being timed.
double best_copy_rate(const Tensor& data, Device device) {
  using Clock = std::chrono::steady_clock;
  const Tensor source = copy_to(data, device),
               target = allocate(device, data.dtype(), data.shape());
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int i = 0; i < kCalls; ++i) {
    const Clock::time_point start = Clock::now();
    copy(source, target);
    synchronize(device);
    best = std::min<std::chrono::duration<double>>(best, Clock::now() - start);
  }
  return 2 * static_cast<double>(data.byte_count()) / best.count();
}

// A lesser Vulkan device could take so long over a card's probe that its driver resets it.
bool is_graphics_card(Device device) {
  if (device.kind != Device::Kind::vulkan) return device.kind == Device::Kind::cuda;
  return system_info(device.kind).vulkan_devices.at(device.index).type ==
         SystemInfo::VulkanDevice::Type::discrete;
}

Probe matmul_probe(DType dtype, const SessionOptions& options) {
  const bool on_gpu = is_graphics_card(options.device.value());
  const int threads =
      options.threads > 0 ? options.threads : system_info(Device::Kind::cpu).cpu_threads;
  const int64_t width = on_gpu ? 4096 : 768, rows = on_gpu ? 8192 : int64_t{384} * threads;
  const Tensor x = filled(dtype, {rows, width});
  if (dtype == DType::u8)
    return {"MatMulInteger", x, filled(DType::i8, {width, width}), DType::i32};
  return {"MatMul", x, filled(dtype, {width, width}), dtype};
}

bool has_tuned_matmul(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::u8;
}

}  // namespace

Ceilings measure_ceilings(const SessionOptions& options, const std::vector<StepKind>& kinds) {
  SessionOptions exact = options;
  exact.precision = DType::f32;  // Each probe has its own type.
  const Device device = options.device.value();
  const int64_t rows = device == Device::cpu() || is_graphics_card(device) ? 8192 : 1024;
  const Probe pass{"Neg", filled(DType::f32, {rows, 8192}), std::nullopt, DType::f32};
  Ceilings ceilings{best_rate(pass, exact, &Profile::Step::bytes), {}};
  if (device != Device::cpu())
    ceilings.bytes_per_second = std::max(ceilings.bytes_per_second, best_copy_rate(pass.x, device));
  for (const StepKind& kind : kinds) {
    const std::optional<DType> dtype = kind.first.product_type;
    if (!dtype || !has_tuned_matmul(*dtype) || ceilings.flops_per_second.contains(*dtype)) continue;
    ceilings.flops_per_second[*dtype] =
        best_rate(matmul_probe(*dtype, exact), exact, &Profile::Step::flops);
  }
  return ceilings;
}

}  // namespace headrace::cli
