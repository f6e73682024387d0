#pragma once

#include <cstdint>
#include <vector>

#include "ir/program.h"

namespace headrace::passes {

/// Which steps read and write each buffer that a Program has when this is made.
class BufferUses {
 public:
  explicit BufferUses(const ir::Program& program)
      : reads_(program.buffers.size()), writers_(program.buffers.size(), -1) {
    for (int i = 0; i < std::ssize(program.steps); ++i) {
      for (const ir::Operand& operand : program.steps[i].operands) {
        if (operand.buffer != ir::Operand::kAddresses) ++reads_[operand.buffer];
      }
      for (const ir::Output& output : program.steps[i].outputs) {
        const ir::Buffer& buffer = program.buffers[output.buffer];
        if (buffer.kind == ir::Buffer::Kind::scratch && buffer.value == output.value)
          writers_[output.buffer] = i;
      }
    }
  }

  /// The step that writes all of a scratch buffer, if just `reads` operands read that; else -1.
  int private_writer(int buffer, int64_t reads) const {
    return buffer != ir::Operand::kAddresses && reads_[buffer] == reads ? writers_[buffer] : -1;
  }

 private:
  std::vector<int> reads_;
  std::vector<int> writers_;
};

}  // namespace headrace::passes
