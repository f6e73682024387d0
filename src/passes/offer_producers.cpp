#include <algorithm>
#include <memory>
#include <set>
#include <vector>

#include "passes/buffer_uses.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

using ir::Step;

/// The operands that a decoder's step reads only a few rows of.
std::vector<size_t> token_operands(const Step& step) {
  if (step.is_projection()) return {0};
  if (step.appends_to_cache()) return {0, step.core.inputs().size()};
  return step.core.is<ir::Attention>() ? std::vector<size_t>{0} : std::vector<size_t>{};
}

bool suits(const Step& producer, const Step& reader) {
  if (reader.core.is<ir::Attention>()) return producer.core.is<ir::Map>();
  const auto* norm = producer.core.as<ir::Normalize>();
  const ir::Layout& rows = reader.operands[0].layout;
  return norm != nullptr &&
         (norm->kind == ir::NormKind::rms || norm->kind == ir::NormKind::standard) &&
         is_dense(rows) && same(rows.shape.back(), producer.prologue.shape.back()) &&
         same(product(rows.shape), product(producer.prologue.shape));
}

}  // namespace

void offer_producers(ir::Program& program) {
  const BufferUses uses(program);
  for (Step& reader : program.steps) {
    std::vector<int> buffers;
    for (const size_t k : token_operands(reader)) buffers.push_back(reader.operands[k].buffer);
    for (const int buffer : std::set(buffers.begin(), buffers.end())) {
      const int index = uses.private_writer(buffer, std::ranges::count(buffers, buffer));
      if (index < 0 || !suits(program.steps[index], reader)) continue;
      const Step& producer = program.steps[index];
      reader.producers.push_back({index, std::make_shared<const Step>(producer)});
      reader.operands.insert(reader.operands.end(), producer.operands.begin(),
                             producer.operands.end());
    }
  }
}

}  // namespace headrace::passes
