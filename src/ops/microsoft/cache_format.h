// How a KV cache holds its keys or its values: as they are, or quantized to int8, float8 or 4 bits.
#pragma once

#include <string>

#include "ops/vocabulary.h"

namespace headrace::ops {

class CacheFormat {
 public:
  /// `kind` is "k" or "v", and the next two are the node's inputs. `fresh` is
  /// `[batch, heads, tokens, head_size]`, as is all that the methods take and give.
  CacheFormat(const Node& node, const std::string& kind, size_t cache, size_t scales,
              const ir::Value& fresh);

  bool is_quantized() const { return bool(scales_); }

  /// Floats as the cache stores them, in a type that primitives compute on.
  ir::Value stored(const ir::Value& x) const;
  /// The reverse.
  ir::Value loaded(const ir::Value& stored) const;
  /// A stored cache of any shape, in the type that the model declares.
  ir::Value labelled(const ir::Value& stored) const;

 private:
  DType real_type_;
  DType cache_type_;
  Dim head_size_;
  ir::Value scales_;
};

}  // namespace headrace::ops
