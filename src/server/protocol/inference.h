#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "protocol/server.h"

namespace headrace::server {

/// One inference call, whichever protocol it came by. The protocol describes it, submits it, and
/// encodes its results.
class Inference {
 public:
  struct Output {
    std::string name;
    uint64_t classes = 0;
    std::optional<SharedRange> shared = {};
    bool binary = false;  ///< Only HTTP has another form.
    Tensor tensor = {};
  };
  /// Gives an input's elements from the message.
  using ReadTensor = std::function<Tensor(DType, Shape)>;

  Inference(Server& server, std::string_view model, std::string_view version, std::string id,
            const Parameters& parameters);
  ~Inference();

  const ModelConfig& config() const { return model_->config(); }
  int64_t version() const { return model_->version(); }
  const std::string& id() const { return id_; }

  /// `read` is not called for an input in shared memory.
  void add_input(std::string_view name, std::string_view datatype, Shape shape,
                 const Parameters& parameters, const ReadTensor& read);
  void add_output(std::string_view name, const Parameters& parameters, bool binary);
  void add_all_outputs(bool binary);
  const std::vector<Output>& outputs() const { return outputs_; }

  /// Traces the call if it is its turn. `traceparent` is its header of that name.
  void trace(std::optional<std::string_view> traceparent);

  /// For a protocol whose messages hold only so much.
  void limit_outputs(size_t most_bytes) { most_output_bytes_ = most_bytes; }

  /// `share` becomes that of the inputs, or else this throws. If it does not, `respond` is called
  /// once, on any thread. A protocol that can stream also gives `respond_in_part`.
  void submit(ByteBudget::Share share, std::function<bool()> abandoned,
              std::function<void(Response)> respond,
              std::function<void(Response)> respond_in_part = nullptr);

  /// Whether an instance's thread can encode this answer without keeping its model waiting.
  bool is_quick_to_encode(const Response& response, bool compressed) const;

  /// Fills `results()` and the client's shared memory, or throws the response's failure.
  void accept(const Response& response);
  /// The outputs that the response has, since a Python model may leave some out.
  const std::vector<Output>& results() const { return results_; }

 private:
  /// Counts the call as in flight, which a shutdown waits for.
  class InFlight {
   public:
    explicit InFlight(std::atomic<int64_t>& count) : count_(count) { ++count_; }
    InFlight(const InFlight&) = delete;
    InFlight& operator=(const InFlight&) = delete;
    ~InFlight() { --count_; }

   private:
    std::atomic<int64_t>& count_;
  };

  std::optional<SharedRange> shared_range(const Parameters& parameters) const;
  void require_room_for_answer(size_t bytes) const;
  void count_until_encoded(Response& response);
  void take_outputs(const NamedTensors& made);

  Server& server_;
  const InFlight in_flight_;
  const std::string id_;
  ByteBudget::Share share_;
  std::shared_ptr<const void> unencoded_;
  size_t answer_bytes_ = 0;
  bool is_in_sequence_ = false;
  Request request_;
  ModelPtr model_;
  std::shared_ptr<const Span> span_;
  std::vector<Output> outputs_, results_;
  size_t most_output_bytes_ = SIZE_MAX;
  bool outputs_taken_ = false;  ///< Before the response came, as a sequence needs.
};

}  // namespace headrace::server
