#pragma once

#include <utility>

#include "model/batch.h"
#include "model/instance.h"

namespace headrace::server {

/// An instance of an ONNX model. Those on one device share its session, and so its weights.
class SessionInstance final : public Instance {
 public:
  SessionInstance(const ModelConfig& config, Session session)
      : config_(config), session_(std::move(session)) {}

  std::vector<Response> run(std::span<const Request> batch, Statistics& statistics) override {
    return run_batch(config_, session_, batch, statistics, aborted_);
  }

  void abort() override { aborted_ = true; }

 private:
  const ModelConfig& config_;
  const Session session_;
  std::atomic<bool> aborted_ = false;
};

/// Compiles the kernels of every batch size for the shapes of each sample, or else for those of the
/// configuration if they are fixed, so that no request waits for the compiler.
void prepare_batch_sizes(const ModelConfig& config, std::span<const WarmupSample> samples,
                         const Session& session);

}  // namespace headrace::server
