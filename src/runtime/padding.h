// The tables through which a Program skips padded tokens. They are made on the host, so that the
// number of real tokens is a size like any other, and follow the model's own inputs.
#pragma once

#include <string>
#include <vector>

#include "lower/lower.h"
#include "passes/compile.h"
#include "runtime/signature.h"

namespace headrace::runtime {

class PaddingMask {
 public:
  /// Throws unless `name` is a required input that can be a mask.
  PaddingMask(const lower::Lowering& model, const std::string& name);

  /// Its place among the inputs that a call gives. Throws if it is no matrix there.
  int slot(const CallShapes& shapes) const;

  /// What reads it on the host, for messages.
  const std::string& reader() const { return reader_; }

  /// Appends the tables for a mask on the host to a call's inputs, and their sizes to its symbols.
  static void add_tables(const Tensor& mask, std::vector<Tensor>& inputs,
                         std::vector<int64_t>& symbols);

  /// The symbols of a call with these shapes and no padding.
  std::vector<int64_t> symbols_without_padding(const CallShapes& shapes) const;

 private:
  std::string reader_;
  int index_ = 0;  ///< Among the graph's inputs.
};

/// The start of a model, with the tables as further inputs.
lower::Frontier with_padding_tables(lower::Frontier entry);

/// The tables as the passes see them, in a segment that starts there.
passes::Padding padding_of(const lower::Frontier& entry, const Symbols& symbols, int mask_slot);

}  // namespace headrace::runtime
