#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "python/host.h"
#include "python/message.h"
#include "support/task_pool.h"

namespace headrace::server::python {

/// Does for one Python process what its model asks of the server: logging, metrics, calls to other
/// models, and copies on a GPU.
class Services {
 public:
  using Notify = std::function<void(Payload)>;

  Services(std::string model, const Host& host, Notify notify);

  GpuTensors& gpu_tensors();

  /// One message at a time. `trace` is for a call to another model.
  void serve(const Incoming& message, std::shared_ptr<const Span> trace);
  /// Cancels the calls to other models. Nothing is sent after this.
  void close();

 private:
  class Mailbox;

  void log(const Json& head) const;
  void change_metric(const Json& head);
  void answer(const Incoming& question, Outgoing& answer);
  void add_metric(const Json& head);
  void copy_on_gpu(const Json& head, Outgoing& answer);
  void infer(const Incoming& message, std::shared_ptr<const Span> trace);
  void change_repository(const Incoming& message);

  const std::string model_;
  const Host& host_;
  const std::shared_ptr<Mailbox> mailbox_;  ///< Calls to other models may outlast the process.
  std::map<uint64_t, std::shared_ptr<MetricRegistry::Metric>> metrics_;
  std::map<std::string, Tensor> gpu_blocks_;  ///< The process's memory, by its IPC handle.
  std::optional<TaskPool> loads_;
};

}  // namespace headrace::server::python
