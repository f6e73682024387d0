#include "headrace/session.h"

#include <utility>

#include "base/background.h"
#include "base/fail.h"
#include "base/os/memory.h"
#include "base/process.h"
#include "ops/families.h"
#include "runtime/capture_record.h"
#include "runtime/customise.h"
#include "runtime/devices.h"
#include "runtime/executor.h"
#include "runtime/padding.h"
#include "runtime/row_mixing.h"
#include "runtime/session_factory.h"
#include "runtime/signature.h"

namespace headrace {
namespace {

using runtime::CallShapes;
using runtime::ProgramCache;
using runtime::Tensors;

DType checked_precision(DType precision) {
  if (precision == DType::f32 || is_half(precision)) return precision;
  fail(ErrorKind::invalid_argument, "the precision is {}, but must be float32, float16 or bfloat16",
       precision);
}

ModelMetadata metadata_of(const lower::Lowering& model) {
  const onnx::Metadata& file = model.metadata();
  return {file.producer_name, file.producer_version, model.graph().name, model.graph().doc_string,
          file.domain,        file.doc_string,       file.model_version, file.properties};
}

}  // namespace

class Session::Impl {
 public:
  Impl(onnx::Model model, const SessionOptions& options)
      : device_(runtime::choose_device(options)),
        stream_(options.stream),
        model_(std::move(model), ops::builtin_operators(),
               runtime::extra_operators(options, device_)),
        metadata_(metadata_of(model_)),
        signature_(model_, device_),
        pool_(options.thread_pool),
        backend_(runtime::platform_of(device_).make_backend(device_.index, options)),
        compiler_{model_,
                  options.reference ? nullptr : backend_.get(),
                  device_,
                  checked_precision(options.precision),
                  /*may_cut=*/!options.deterministic && options.padding_mask.empty(),
                  /*may_stand_by=*/!options.deterministic && device_ != Device::cpu()},
        shared_{device_, *backend_, *pool_, *host_blocks_, signature_.outputs()},
        code_(compiler_) {
    if (!options.padding_mask.empty()) padding_.emplace(model_, options.padding_mask);
    if (stream_) start_call({}, /*waits=*/true);  // Refuses a wrong stream now.
    if (options.compile_ahead) compile_ahead();
  }

  EnqueuedRun run(const NamedTensors& inputs, const RunOptions& options, bool waits) {
    const runtime::TraceRange range("headrace run");
    // If this session is a static object, it is only now whole.
    if (!has_run_ && !has_run_.exchange(true)) watch_for_exit();
    CallShapes shapes;
    Tensors tensors = signature_.accept(inputs, shapes);
    signature_.accept(options);
    runtime::Call call = start_call(options, waits);
    if (call.is_captured()) captures_.require_capturable(shapes, signature_);
    const std::shared_ptr<ProgramCache> entry = entry_for(shapes);
    std::vector<int64_t> symbols = shapes.symbols;
    if (padding_) {
      const Tensor mask = call.to_host(tensors[padding_->slot(shapes)], padding_->reader());
      runtime::PaddingMask::add_tables(mask, tensors, symbols);
    }
    try {
      Tensors outputs = naming(shapes, [&] {
        return execute(code_, *entry, std::move(tensors), std::move(symbols), call);
      });
      if (device_ != Device::cpu()) captures_.note(shapes, call.first_reader());
      auto completion = call.finish(outputs, inputs);
      return {std::move(outputs), std::move(completion)};
    } catch (const Error& error) {
      if (call.mishap().empty() || error.kind() == ErrorKind::cancelled) throw;
      fail(error.kind(), "{}. After that, {}", call.mishap(), error.what());
    }
  }

  /// Also readies the shapes for capture.
  PlanReport inspect(const NamedShapes& input_shapes) {
    if (compiler_.backend == nullptr)
      fail(ErrorKind::invalid_argument, "the reference has no kernels to inspect");
    const CallShapes shapes = signature_.accept(input_shapes);
    const std::shared_ptr<ProgramCache> entry = entry_for(shapes);
    std::vector<int64_t> symbols = symbols_for(shapes);
    const auto segment = naming(shapes, [&] { return entry->find_or_compile(symbols); });
    segment->keep(segment->plan_for(symbols));
    const plan::Plan plan = segment->make_plan(symbols);
    const bool complete = segment->is_last();
    const std::string& reader = segment->lowered().origin;
    captures_.guess(shapes, padding_ ? padding_->reader() : reader);

    PlanReport report{{}, plan.arena_bytes, backend_->memory().weights, complete};
    for (const plan::PlannedStep& planned : plan.steps) {
      const ir::Step& step = segment->program().steps[planned.step];
      report.kernels.push_back(
          {describe(step), step.core.origin(), step.output_dtype(), planned.core_shape});
    }
    return report;
  }

  RowMixing row_mixing() {
    const auto guess = signature_.guess();
    if (!guess) return RowMixing::unknown;
    std::vector<size_t> row_symbols;
    size_t first_symbol = 0;
    for (const int rank : guess->ranks) {
      if (rank <= 0) continue;
      row_symbols.push_back(first_symbol);
      first_symbol += rank;
    }
    try {
      std::vector<int64_t> symbols = symbols_for(*guess);
      const auto segment = entry_for(*guess)->find_or_compile(symbols);
      return runtime::find_row_mixing(segment->lowered(), symbols, row_symbols);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid_argument) throw;
      return RowMixing::unknown;
    }
  }

 private:
  runtime::Call start_call(const RunOptions& options, bool waits) const {
    const std::optional<Stream> stream = options.stream ? options.stream : stream_;
    if (stream && device_.kind != Device::Kind::cuda) {
      fail(ErrorKind::invalid_argument, "a CUDA stream was given, but the session runs on {}",
           device_ == Device::cpu() ? "the CPU" : to_string(device_));
    }
    return {shared_, options, stream, waits};
  }

  void compile_ahead() {
    const auto guess = signature_.guess();
    if (!guess) return;
    try {
      const std::shared_ptr<ProgramCache> entry = entry_for(*guess);
      std::vector<int64_t> symbols = symbols_for(*guess);
      const auto segment = entry->find_or_compile(symbols);
      if (segment->is_reference()) return;
      if (signature_.has_fixed_shapes()) return segment->keep(segment->plan_for(symbols));
      std::vector<std::vector<int64_t>> guesses;
      for (const int64_t factor : {1, 8, 64})
        guesses.push_back(
            symbols_for(signature_.guess(factor * runtime::Signature::kUsualGuess).value()));
      segment->load_stand_bys(guesses);

    } catch (const Error& error) {
      // These two may be the guess's fault, and a real call will tell.
      if (error.kind() != ErrorKind::invalid_argument && error.kind() != ErrorKind::out_of_memory)
        throw;
    }
  }

  /// Begins a call, as the caches count them.
  std::shared_ptr<ProgramCache> entry_for(const CallShapes& call) {
    code_.begin_call();
    return code_.programs_at(key_of(call.ranks), [&](runtime::Compiler& compiler) {
      lower::Frontier start = model_.entry(call.ranks);
      if (padding_) start = runtime::with_padding_tables(std::move(start));
      const auto mask_slot = padding_ ? std::optional(padding_->slot(call)) : std::nullopt;
      return std::make_shared<ProgramCache>(compiler, std::move(start), mask_slot);
    });
  }

  /// For a call of which only the shapes are known.
  std::vector<int64_t> symbols_for(const CallShapes& call) const {
    return padding_ ? padding_->symbols_without_padding(call) : call.symbols;
  }

  /// Adds the shapes of the inputs to an error that they cause in lowering.
  template <class Work>
  std::invoke_result_t<Work> naming(const CallShapes& shapes, const Work& work) const {
    try {
      return work();
    } catch (const runtime::ShapeError& error) {
      fail(error.kind(), "{} ({}); check the inputs against those the model was exported for",
           error.what(), signature_.describe(shapes));
    }
  }

  friend Session;

  const Device device_;
  const std::optional<Stream> stream_;
  std::atomic<bool> has_run_ = false;
  const lower::Lowering model_;
  const ModelMetadata metadata_;
  const runtime::Signature signature_;
  const std::shared_ptr<ThreadPool> pool_;
  const std::unique_ptr<plan::Backend> backend_;
  const std::shared_ptr<runtime::HostBlocks> host_blocks_ = std::make_shared<runtime::HostBlocks>();
  runtime::Compiler compiler_;
  const runtime::Call::Model shared_;
  std::optional<runtime::PaddingMask> padding_;
  runtime::CaptureRecord captures_;
  runtime::CodeCache code_;
};

std::shared_ptr<ThreadPool> make_thread_pool(int threads) {
  if (threads < 0)
    fail(ErrorKind::invalid_argument, "the thread count is {}, but must be 0 or more", threads);
  return std::make_shared<ThreadPool>(threads > 0 ? threads : available_cores());
}

namespace {

SessionOptions with_thread_pool(SessionOptions options) {
  if (!options.thread_pool) options.thread_pool = make_thread_pool(options.threads);
  return options;
}

}  // namespace

Session SessionFactory::from_model(onnx::Model model, const SessionOptions& options) {
  return Session(std::make_shared<Session::Impl>(std::move(model), with_thread_pool(options)));
}

Session Session::from_file(const std::filesystem::path& path, const SessionOptions& options) {
  const runtime::TraceRange range("headrace load");
  const SessionOptions pooled = with_thread_pool(options);
  return Session(std::make_shared<Impl>(runtime::read_model(path, pooled), pooled));
}

Session Session::from_bytes(std::span<const std::byte> model, const SessionOptions& options) {
  const runtime::TraceRange range("headrace load");
  const std::string_view bytes(reinterpret_cast<const char*>(model.data()), model.size());
  const SessionOptions pooled = with_thread_pool(options);
  return Session(std::make_shared<Impl>(runtime::read_model(bytes, pooled), pooled));
}

// Other threads run on while static objects are destroyed, and may still be using this one.
Session::~Session() {
  if (is_exiting() && impl_) keep_forever(impl_);
}

const std::vector<TensorInfo>& Session::inputs() const {
  return impl_->signature_.required_inputs();
}
const std::vector<TensorInfo>& Session::defaulted_inputs() const {
  return impl_->signature_.defaulted_inputs();
}
const std::vector<TensorInfo>& Session::outputs() const { return impl_->signature_.outputs(); }
const ModelMetadata& Session::metadata() const { return impl_->metadata_; }
Device Session::device() const { return impl_->device_; }

// The copies of `impl_` let a callback or another thread drop the session meanwhile.
Tensors Session::run(const NamedTensors& inputs, const RunOptions& options) const {
  return std::shared_ptr(impl_)->run(inputs, options, /*waits=*/true).outputs();
}

EnqueuedRun Session::enqueue(const NamedTensors& inputs, const RunOptions& options) const {
  return std::shared_ptr(impl_)->run(inputs, options, /*waits=*/false);
}

void Session::run_async(NamedTensors inputs, RunOptions options, Callback callback) const {
  if (!callback) fail(ErrorKind::invalid_argument, "run_async was given no callback");
  if (const auto stream = options.stream ? options.stream : impl_->stream_)
    runtime::platform_of(device()).require_usable_elsewhere(device().index, *stream);
  run_in_background([session = *this, inputs = std::move(inputs), options = std::move(options),
                     callback = std::move(callback)]() noexcept {
    Tensors outputs;
    std::exception_ptr error;
    try {
      outputs = session.run(inputs, options);
    } catch (...) {
      error = std::current_exception();
    }
    try {
      callback(std::move(outputs), std::move(error));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): nobody is there to be told.
    }
  });
}

std::future<Tensors> Session::run_async(NamedTensors inputs, RunOptions options) const {
  const auto promise = std::make_shared<std::promise<Tensors>>();
  std::future<Tensors> future = promise->get_future();
  run_async(std::move(inputs), std::move(options),
            [promise](Tensors outputs, std::exception_ptr error) {
              if (error) {
                promise->set_exception(std::move(error));
              } else {
                promise->set_value(std::move(outputs));
              }
            });
  return future;
}

void Session::prepare(const NamedShapes& input_shapes) const {
  if (impl_->compiler_.backend != nullptr) impl_->inspect(input_shapes);
}

PlanReport Session::inspect(const NamedShapes& input_shapes) const {
  return impl_->inspect(input_shapes);
}

RowMixing Session::row_mixing() const { return impl_->row_mixing(); }

SessionStatistics Session::statistics() const {
  return {impl_->compiler_.programs_compiled, impl_->compiler_.plans_made};
}

MemoryUsage Session::memory() const { return impl_->backend_->memory(); }

void Session::release_memory() const {
  impl_->code_.release();
  release_arenas();
}

void Session::release_arenas() const {
  impl_->backend_->release_memory();
  impl_->host_blocks_->release_idle();
  os::trim_heap();
}

bool EnqueuedRun::is_done() const { return !completion_ || completion_->is_done(); }

void EnqueuedRun::wait() const {
  if (completion_) completion_->wait();
}

void EnqueuedRun::order_before(Stream stream) const {
  if (completion_) completion_->order_before(stream);
}

}  // namespace headrace
