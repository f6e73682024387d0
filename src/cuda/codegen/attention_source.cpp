#include "cuda/codegen/attention_source.h"

#include <array>

#include "cuda/codegen/formula_source.h"

namespace headrace::cuda {
namespace {

constexpr int kBias = ir::Attention::kBiasOperand;

std::string real(double number) { return literal(DType::f32, number, 0); }

}  // namespace

Dim AttentionStep::sequences() const {
  return is_packed() ? step_.operands[attention().starts_operand()].layout.shape[0] - 1
                     : query_shape()[0];
}

ir::Operand AttentionStep::operand(int k) const {
  if (!appends() || (k != 1 && k != 2)) return step_.operands[k];
  const ir::Output& present = step_.outputs[k];
  return {present.buffer, present.layout, present.value};
}

bool AttentionStep::is_vectorisable(int width) const {
  const auto is_aligned = [&](int k) { return gpu::is_vectorisable(operand(k).layout, width); };
  return is_aligned(0) && is_aligned(1) && is_aligned(2);
}

std::vector<AppendedCache> AttentionStep::caches() const {
  const ir::Operand& starts = step_.operands[attention().starts_operand()];
  const auto fresh = step_.operands.begin() + std::ssize(step_.core.inputs());
  return {{step_.operands[1], fresh[0], starts, step_.outputs[1]},
          {step_.operands[2], fresh[1], starts, step_.outputs[2]}};
}

int64_t AttentionStep::capacity(const plan::PlannedStep& planned) const {
  return (appends() ? planned.outputs : planned.operands)[1].shape[2];
}

int64_t AttentionStep::gqa_group(const ir::Operand& operand) const {
  const int64_t heads = operand.layout.shape[1].sample();
  return heads > 0 ? query_shape()[1].sample() / heads : 1;
}

bool AttentionStep::varies_by_query(int operand) const {
  const ir::Layout& layout = step_.operands[operand].layout;
  return !layout.strides[2].is(0) && !layout.shape[2].is(1);
}

const char* AttentionStep::term_kind(int operand) const {
  return varies_by_query(operand) ? "full" : "by_key";
}

void AttentionStep::add_sizes(Struct& problem) const {
  const auto band = attention().band.value_or(ir::Attention::Band{});
  problem.type("T", type_name(dtype()))
      .constant("kHeadSize", head_size())
      .constant("kValueHeadSize", value_head_size())
      .flag("kPacked", is_packed())
      .flag("kBand", attention().band.has_value())
      .constant("kKeysBefore", band.before.value_or(-1))
      .constant("kKeysAfter", band.after.value_or(-1))
      .size("heads", query_shape()[1])
      .size("queries", query_shape()[2])
      .size("keys", operand(1).layout.shape[2]);
}

std::string AttentionStep::define_problem(Struct& problem) const {
  constexpr std::array kZeroRowsNames{"none", "undefined", "masked"};
  const ir::Attention& attention = this->attention();
  const auto causal =
      attention.causal.value_or(ir::Attention::Causal{.offset = 0, .fill = 0, .adds = false});
  // Products of float16 cannot overflow their float32 sums, so they may be scaled late.
  const double query_scale = dtype() == DType::f16 ? 1 : attention.query_scale;
  const auto enumerator = [&](std::string_view name, std::string_view type, const char* value) {
    problem.member(text("static constexpr auto {} = {}::{};", name, type, value));
  };
  const auto vector = [&](std::string_view name, int k) {
    problem.pointer(name, memory_of(step_.operands[k]), step_.operands[k].dtype());
  };
  enumerator("kBias", "TermKind", attention.has_bias ? term_kind(kBias) : "none");
  enumerator("kFill", "TermKind",
             attention.has_fill ? term_kind(attention.fill_operand()) : "none");
  enumerator("kZeroRows", "ZeroRows", kZeroRowsNames.at(size_t(attention.zero_rows)));
  add_sizes(problem);
  if (attention.has_sinks) vector("sinks", attention.sinks_operand());
  if (is_packed() || attention.band) vector("starts", attention.starts_operand());
  if (attention.band) vector("lengths", attention.lengths_operand());
  return problem.size("longest", longest())
      .flag("kSinks", attention.has_sinks)
      .flag("kHasPositiveScale", static_cast<float>(attention.scale * attention.query_scale) > 0)
      .flag("kSoftCaps", attention.softcap != 0)
      .value("softcap", real(attention.softcap))
      .flag("kCausal", attention.causal.has_value())
      .flag("kAddsCausalFill", causal.adds)
      .size("causal_offset", causal.offset)
      .value("causal_fill", real(causal.fill))
      .flag("kScalesQueries", query_scale != 1)
      .value("query_scale", real(query_scale))
      .value("scale", real(attention.scale * attention.query_scale / query_scale))
      .pointer("output", output_memory(step_), dtype())
      .define();
}

std::string AttentionStep::define_operand(KernelSource& source, const char* name, int k) const {
  const ir::Operand lines = operand(k);
  const Shape& strides = lines.layout.strides;
  return Struct(source, name)
      .constant("kGqaGroup", gqa_group(lines))
      .flag("kAligned", gpu::is_vectorisable(lines.layout, full_width(dtype())))
      .flag("kConverted", lines.dtype() != dtype())
      .pointer("data", memory_of(lines), lines.dtype())
      .size("batch_stride", strides[0])
      .size("head_stride", strides[1])
      .size("line_stride", strides[2])
      .size("key_stride", strides[3])
      .define();
}

std::vector<std::string> AttentionStep::define_arguments(KernelSource& source, Struct& problem,
                                                         bool appends) const {
  const auto lines = [&](const char* name, int k) {
    return appends ? caches()[k - 1].define(source, name) : define_operand(source, name, k);
  };
  const ir::Attention& attention = this->attention();
  return {define_problem(problem),
          define_operand(source, "Queries", 0),
          lines("Keys", 1),
          lines("Values", 2),
          attention.has_bias ? define_operand(source, "Bias", kBias) : "0",
          attention.has_fill ? define_operand(source, "Fill", attention.fill_operand()) : "0"};
}

}  // namespace headrace::cuda
