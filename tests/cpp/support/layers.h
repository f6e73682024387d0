// Pieces of networks, written as exporters write them.
#pragma once

#include <cstdint>

#include "support/graph.h"

namespace headrace::test {

/// `x w + bias`, with weights that keep the results near 1.
ir::Value linear(Graph& graph, const ir::Value& x, int64_t columns);
ir::Value relu(const ir::Value& x);
ir::Value spelled_out_gelu(const ir::Value& x);
ir::Value spelled_out_layer_norm(const ir::Value& x);
ir::Value softmax(const ir::Value& x);

/// `[queries, keys]`: minus infinity where a key comes after its query, the last query being
/// level with the last key.
ir::Value causal_bias(DType dtype, const Dim& queries, const Dim& keys);

/// Of `[B, H, length, D]` operands. `bias` may be no value.
ir::Value attention(const ir::Value& q, const ir::Value& k, const ir::Value& v,
                    const ir::Value& bias, bool zero_undefined_rows = false);

/// A BERT layer on `x [B, S, hidden]`, with an additive `mask [B, S]`.
ir::Value encoder_layer(Graph& graph, const ir::Value& x, const ir::Value& mask, int64_t heads);

/// Of an NHWC image, with the ones and zeros that PyTorch exports.
ir::Value group_norm(Graph& graph, const ir::Value& x, int64_t groups);

/// A window that is the same along each axis, and padded alike on both sides.
struct Sliding {
  int64_t size = 3;
  int64_t stride = 1;
  int64_t pad = 0;
  int64_t dilation = 1;

  ir::Window window(const ir::Value& x) const;
  Shape positions(const ir::Value& x) const;
};

/// NHWC, with a bias.
ir::Value convolution(Graph& graph, const ir::Value& x, int64_t filters, Sliding sliding,
                      int64_t groups = 1);

/// DenseNet's, in NHWC: each layer reads the input and all earlier layers, joined anew.
ir::Value dense_block(Graph& graph, const ir::Value& x, int layers, int64_t growth);

}  // namespace headrace::test
