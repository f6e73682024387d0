// ONNX Runtime's operators that generate a whole text. The prompt or the encoder runs once for all
// beams; an opaque step then runs the decoder for each token, and chooses tokens on the host.
#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "base/elements.h"
#include "lower/arrays.h"
#include "ops/control/search.h"
#include "ops/families.h"

namespace headrace::ops {
namespace {

/// What one of the decoder's inputs is given for each token.
enum class Role : uint8_t {
  last_token,
  all_tokens,
  positions,
  growing_mask,
  past_length,
  cache,  ///< The decoder's next output after the logits.
  fixed,
};

/// The inputs that the operators have in common. GreedySearch lacks those that concern beams.
enum Setting : uint8_t {
  kInput,
  kMaxLength,
  kMinLength,
  kBeams,
  kReturned,
  kLengthPenalty,
  kRepetitionPenalty,
  kVocabularyMask,
  kPrefixMasks,
  kAttentionMask,
  kPrompts,
  kLogitsProcessor,
  kCrossHeads,
  kExtraTokens,
  kTemperature,
  kSettingCount,
};

/// The opaque step's operands are the settings, the first logits and the decoder's inputs.
constexpr size_t kFirstLogits = kSettingCount;

/// GPT-2's caches hold the keys and then the values, so their second axis is the batch.
int batch_axis(size_t cache_rank) { return cache_rank == 5 ? 1 : 0; }

// ---- The loop

struct GenerationLoop {
  SearchSettings settings;  ///< Those that are attributes.
  std::vector<Role> roles;
  bool keeps_scores;

  Tensors operator()(std::span<const Tensor> inputs, StepContext& context) const {
    const std::vector<Tokens> prompts = read_prompts(inputs[kPrompts]);
    Tensors fed(inputs.begin() + kFirstLogits + 1, inputs.end());
    Tensor logits = inputs[kFirstLogits];
    if (logits.dtype() == DType::none) logits = decode(fed, context);
    const SearchSettings given = read_settings(inputs, logits);
    Search search(given, prompts);
    const int64_t rows = std::ssize(prompts) * given.beams;
    const int64_t steps = given.max_length - search.length();
    const Tensor history(
        DType::f32, {keeps_scores ? steps : 1, std::ssize(prompts), given.beams, given.vocabulary});
    std::ranges::fill(history.elements<float>(), 0.0F);
    for (int64_t step = 0;; ++step) {
      const std::span<float> scores = row_of(history, keeps_scores ? step : 0).elements<float>();
      read_last_logits(logits, rows, scores);
      const std::vector<int64_t> parents = search.advance(scores);
      if (search.is_done()) break;
      for (size_t i = 0; i < fed.size(); ++i)
        fed[i] = next_input(roles[i], fed[i], search, parents, context);
      logits = decode(fed, context);
    }
    Tensors results = best_sequences(search, given, std::ssize(prompts), inputs[kReturned]);
    results.push_back(history);
    return results;
  }

  static std::vector<Tokens> read_prompts(const Tensor& ids) {
    std::vector<Tokens> prompts;
    for (int64_t i = 0; i < ids.shape()[0]; ++i) prompts.push_back(to_integers(row_of(ids, i)));
    return prompts;
  }

  SearchSettings read_settings(std::span<const Tensor> inputs, const Tensor& logits) const {
    SearchSettings s = settings;
    const auto number = [&](Setting index, double fallback) {
      return inputs[index].dtype() == DType::none ? fallback : to_reals(inputs[index]).front();
    };
    const int64_t width = logits.shape().empty() ? 0 : logits.shape().back();
    if (s.vocabulary <= 0) s.vocabulary = width;
    if (s.vocabulary > width || s.vocabulary < 2)
      fail(ErrorKind::invalid_model, "there are {} logits for {} tokens", width, s.vocabulary);
    s.max_length = static_cast<int64_t>(number(kMaxLength, 0));
    s.min_length = static_cast<int64_t>(number(kMinLength, 0));
    s.beams = static_cast<int64_t>(number(kBeams, 1));
    s.length_penalty = static_cast<float>(number(kLengthPenalty, 1));
    s.repetition_penalty = static_cast<float>(number(kRepetitionPenalty, 1));
    s.temperature = static_cast<float>(number(kTemperature, 1));
    if (!(s.repetition_penalty > 0) || !(s.temperature > 0))
      fail(ErrorKind::invalid_argument, "repetition_penalty and temperature must be positive");
    const auto mask = [&](Setting index, int64_t rows) {
      if (inputs[index].dtype() == DType::none) return std::vector<int64_t>();
      if (inputs[index].element_count() != rows * s.vocabulary) {
        fail(ErrorKind::invalid_argument, "a mask of shape {} does not fit {} tokens",
             inputs[index].shape(), s.vocabulary);
      }
      return to_integers(inputs[index]);
    };
    s.vocabulary_mask = mask(kVocabularyMask, 1);
    s.prefix_masks = mask(kPrefixMasks, inputs[kPrompts].shape()[0]);
    if (number(kLogitsProcessor, 0) != 1) s.timestamps.reset();
    if (s.timestamps &&
        (s.timestamps->first_timestamp < 1 || s.timestamps->first_timestamp >= s.vocabulary))
      fail(ErrorKind::invalid_model, "beginning_timestamp_token_id is not among the tokens");
    return s;
  }

  /// Returns the logits, on the host, and puts the new caches in `fed`.
  Tensor decode(Tensors& fed, StepContext& context) const {
    context.check_cancelled();
    const Tensors outputs = context.run_body(fed);
    auto present = outputs.begin() + 1;
    for (size_t i = 0; i < fed.size(); ++i) {
      if (roles[i] == Role::cache) fed[i] = *present++;
    }
    return context.to_host(outputs.front());
  }

  static void read_last_logits(const Tensor& logits, int64_t rows, std::span<float> scores) {
    const std::vector<int64_t>& shape = logits.shape();
    const int64_t vocabulary = std::ssize(scores) / rows;
    if (shape.size() != 3 || shape[0] != rows || shape[1] < 1 || shape[2] < vocabulary)
      fail(ErrorKind::invalid_model, "logits of shape {} do not fit {} sequences", shape, rows);
    for (int64_t row = 0; row < rows; ++row) {
      const std::vector<double> last = to_reals(row_of(row_of(logits, row), shape[1] - 1));
      std::copy_n(last.begin(), vocabulary, scores.begin() + row * vocabulary);
    }
  }

  static Tensor next_input(Role role, const Tensor& last, const Search& search,
                           std::span<const int64_t> parents, StepContext& context) {
    if (role == Role::fixed) return last;
    if (role == Role::cache) return reordered(last, parents, context);
    if (role == Role::past_length)
      return from_integers(last.dtype(), {1}, Tokens{search.length() - 1});
    const int64_t rows = std::ssize(parents);
    std::vector<int64_t> values;
    for (int64_t row = 0; row < rows; ++row) {
      const Tokens& tokens = search.tokens(row);
      if (role == Role::last_token) values.push_back(tokens.back());
      if (role == Role::all_tokens) values.insert(values.end(), tokens.begin(), tokens.end());
      if (role == Role::positions) values.push_back(to_integers(row_of(last, row)).back() + 1);
      if (role == Role::growing_mask) {
        std::ranges::copy(to_integers(row_of(last, row)), std::back_inserter(values));
        values.push_back(1);
      }
    }
    return from_integers(last.dtype(), {rows, std::ssize(values) / rows}, values);
  }

  /// `cache`, with each beam's rows taken from the beam that it continues.
  static Tensor reordered(const Tensor& cache, std::span<const int64_t> parents,
                          StepContext& context) {
    const int64_t rows = std::ssize(parents);
    const std::vector<int64_t>& shape = cache.shape();
    const int axis = batch_axis(shape.size());
    if (shape.empty() || shape[axis] != rows)
      fail(ErrorKind::invalid_model, "a cache of shape {} does not fit {} sequences", shape, rows);
    std::vector<int64_t> unchanged(rows);
    std::iota(unchanged.begin(), unchanged.end(), 0);
    if (std::ranges::equal(parents, unchanged) || cache.element_count() == 0) return cache;
    Tensor result = context.allocate(cache.device(), cache.dtype(), shape);
    const int64_t lines = axis == 0 ? rows : shape[0] * rows;
    const auto line = [&](const Tensor& x, int64_t index) {
      return row_of(x.reshaped({lines, x.element_count() / lines}), index);
    };
    for (int64_t i = 0; i < lines; ++i)
      context.copy(line(cache, i - i % rows + parents[i % rows]), line(result, i));
    return result;
  }

  /// The sequences and their scores.
  static Tensors best_sequences(const Search& search, const SearchSettings& settings,
                                int64_t prompts, const Tensor& wanted) {
    const int64_t count = settings.is_greedy ? 1 : only_integer(wanted, "num_return_sequences");
    Tokens tokens;
    std::vector<double> scores;
    for (int64_t prompt = 0; prompt < prompts; ++prompt) {
      std::vector<Search::Hypothesis> best = search.results(prompt);
      for (Search::Hypothesis& hypothesis : std::span(best).first(count)) {
        hypothesis.tokens.resize(settings.max_length, settings.padding_token);
        tokens.insert(tokens.end(), hypothesis.tokens.begin(), hypothesis.tokens.end());
        scores.push_back(hypothesis.score);
      }
    }
    return {from_integers(DType::i32, {prompts, count, settings.max_length}, tokens),
            from_reals(DType::f32, {prompts, count}, scores)};
  }
};

// ---- What comes before it

/// What the decoder starts from, with a row for each prompt.
struct Start {
  Value prompts;
  Value logits;   ///< No value if the decoder must give the first ones too.
  Values caches;  ///< Those that the decoder renews, and then any for cross-attention.
  Value mask = {};
  Value last_positions = {};
  Value encoded = {};
};

/// Of the inputs by which a subgraph shares one buffer between past and present; else no value.
Value shared_cache_input(const std::string& name, const Dim& prompts, const Dim& beams,
                         const Dim& max_length, const Dim& past_length) {
  if (name == "past_sequence_length") return cast(ir::size_vector({past_length}), DType::i32);
  if (name == "beam_width") return cast(ir::size_vector({beams}), DType::i32);
  if (name != "cache_indirection") return {};
  // The loop moves the caches themselves, so each beam reads its own.
  return broadcast_to(cast(iota_along(1, 3, beams), DType::i32), {prompts, beams, max_length});
}

bool shares_cache(const onnx::Graph& graph) {
  return std::ranges::any_of(graph.inputs, [](const onnx::Declaration& input) {
    return input.info.name == "past_sequence_length";
  });
}

Values run_once(const Node& node, const onnx::Graph& graph, const Values& operands) {
  if (graph.inputs.size() != operands.size() || graph.outputs.size() < 2) {
    fail(ErrorKind::invalid_model, "a subgraph takes {} inputs, not {}, and gives {} outputs",
         graph.inputs.size(), operands.size(), graph.outputs.size());
  }
  const auto step = [](std::span<const Tensor> inputs, StepContext& context) {
    return context.run_body({inputs.begin(), inputs.end()});
  };
  const Subgraph subgraph{&graph};
  return node.run({step, {Side::device}}, operands, &subgraph);
}

Value is_real_token(const Node& node, const Value& ids) {
  return ~equal(ids, ir::integer_scalar(node.attr<int64_t>("pad_token_id"), ids.dtype()));
}

Value given_mask_or(const Node& node, const Value& is_real) {
  if (!node.has_input(kAttentionMask)) return cast(is_real, DType::i32);
  require_shape(node.input(kAttentionMask), "attention_mask", is_real.shape());
  return node.input(kAttentionMask);
}

Value empty_cache(const TensorInfo& input, const Dim& prompts, const Dim& capacity) {
  const std::vector<Extent> shape = input.shape.value_or(std::vector<Extent>());
  if (shape.size() != 5 || !shape[2].size || !shape[4].size || !is_computable(input.dtype)) {
    fail(ErrorKind::invalid_model, "'{}' must be declared as [2, batch, heads, length, head_size]",
         input.name);
  }
  return filled(checked_shape({2, prompts, *shape[2].size, capacity, *shape[4].size}), 0,
                input.dtype);
}

Start start_decoder_only(const Node& node, const Dim& max_length) {
  const Value& ids = node.input(kInput, DType::i32);
  require_rank(ids, "input_ids", 2, 2);
  const Value is_real = is_real_token(node, ids);
  const Value counts = scan(ReduceOp::sum, cast(is_real, DType::i32), 1);
  const Value mask = given_mask_or(node, is_real);
  const onnx::Graph& graph =
      node.graph_attr(node.has_attr("init_decoder") ? "init_decoder" : "decoder");
  Values operands{ids, select(is_real, counts - 1, like(counts, 0)), mask};
  for (size_t i = operands.size(); i < graph.inputs.size(); ++i) {
    const TensorInfo& input = graph.inputs[i].info;
    const Value shared = shared_cache_input(input.name, ids.dim(0), 1, max_length, 0);
    operands.push_back(
        shared ? shared : empty_cache(input, ids.dim(0), shares_cache(graph) ? max_length : 0));
  }
  const Values outputs = run_once(node, graph, operands);
  return {.prompts = ids,
          .logits = outputs.front(),
          .caches = {outputs.begin() + 1, outputs.end()},
          .mask = mask,
          .last_positions = sum(cast(is_real, DType::i32), {1}) - 1};
}

Start start_encoder_decoder(const Node& node, bool is_whisper) {
  const Value& input = node.input(kInput);
  require_rank(input, "the input", is_whisper ? 3 : 2, is_whisper ? 3 : 2);
  const onnx::Graph& encoder = node.graph_attr("encoder");
  Start start;
  start.prompts = is_whisper ? node.optional_input(kPrompts) : Value();
  if (!start.prompts) {
    const auto first = static_cast<double>(node.attr<int64_t>("decoder_start_token_id"));
    start.prompts = filled({input.dim(0), 1}, first, DType::i32);
  }
  require_rank(start.prompts, "decoder_input_ids", 2, 2);
  require_shape(start.prompts, "decoder_input_ids", {input.dim(0), start.prompts.dim(1)});
  Values operands{input};
  if (!is_whisper) {
    // Only the padding before a sequence is hidden.
    const Value seen = scan(ReduceOp::sum, cast(is_real_token(node, input), DType::i32), 1);
    start.mask = given_mask_or(node, seen > 0);
    operands.push_back(start.mask);
  }
  const bool decodes_too = encoder.inputs.size() > operands.size();
  if (decodes_too) operands.push_back(start.prompts);
  const Values outputs = run_once(node, encoder, operands);
  if (decodes_too) {
    start.logits = outputs[0];
    start.encoded = outputs[1];
    start.caches = {outputs.begin() + 2, outputs.end()};
    return start;
  }
  for (const Value& cross : outputs) {
    require_rank(cross, "an output of the encoder", 4, 4);
    start.caches.push_back(slice(cross, 2, 0, 0));
  }
  start.caches.insert(start.caches.end(), outputs.begin(), outputs.end());
  return start;
}

/// The decoder's first inputs, with a row for each beam, and what becomes of them.
class DecoderInputs {
 public:
  DecoderInputs(const Node& node, const Start& start, Dim beams, Dim max_length)
      : node_(node), start_(start), beams_(std::move(beams)), max_length_(std::move(max_length)) {
    const onnx::Graph& decoder = node.graph_attr("decoder");
    const auto is_present = [](const onnx::Declaration& output) {
      return output.info.name.find("cross_qk") == std::string::npos;
    };
    renewed_ = std::ranges::count_if(decoder.outputs, is_present) - 1;
    is_shared_ = shares_cache(decoder);
    for (const onnx::Declaration& input : decoder.inputs) add(input.info);
    if (renewed_ < 0 || caches_ < renewed_)
      fail(ErrorKind::invalid_model, "the decoder must give logits, and then a present for a past");
  }

  const Values& values() const { return values_; }
  const std::vector<Role>& roles() const { return roles_; }

 private:
  void add(Role role, const Value& x, int axis = 0) {
    if (!x) fail(ErrorKind::invalid_model, "nothing gives the decoder's input {}", values_.size());
    require_rank(x, "an input of the decoder", axis + 1);
    roles_.push_back(role);
    values_.push_back(repeat(x, axis, beams_));
  }

  void add(const TensorInfo& input) {
    const bool is_decoder_only = bool(start_.last_positions);
    const size_t index = values_.size();
    const Dim past_length = start_.logits ? start_.prompts.dim(1) : 0;
    if (index == 0) {
      const bool takes_one =
          input.shape && input.shape->size() == 2 && input.shape->back().size == 1;
      add(is_decoder_only || takes_one ? Role::last_token : Role::all_tokens, start_.prompts);
    } else if (is_decoder_only && index <= 2) {
      add(index == 1 ? Role::positions : Role::growing_mask,
          index == 1 ? start_.last_positions : start_.mask);
    } else if (input.name == "encoder_input_ids") {
      add(Role::fixed, node_.input(kInput));
    } else if (input.name == "encoder_attention_mask") {
      add(Role::fixed, start_.mask);
    } else if (input.name == "encoder_hidden_states") {
      add(Role::fixed, start_.encoded);
    } else if (const Value shared = shared_cache_input(input.name, start_.prompts.dim(0), beams_,
                                                       max_length_, past_length)) {
      roles_.push_back(input.name == "past_sequence_length" ? Role::past_length : Role::fixed);
      values_.push_back(shared);
    } else {
      add_cache();
    }
  }

  void add_cache() {
    const bool is_renewed = caches_ < renewed_;
    Value cache = caches_ < std::ssize(start_.caches) ? start_.caches[caches_++] : Value();
    if (!cache) return add(Role::fixed, cache);
    require_rank(cache, "a cache", 4, 5);
    if (is_shared_ && is_renewed && cache.dim(-2) < max_length_)
      cache = pad(cache, cache.rank() - 2, 0, max_length_ - cache.dim(-2), like(cache, 0));
    add(is_renewed ? Role::cache : Role::fixed, cache, batch_axis(cache.rank()));
  }

  const Node& node_;
  const Start& start_;
  Dim beams_;
  Dim max_length_;
  int64_t renewed_;  ///< The caches that the decoder gives anew.
  bool is_shared_;
  int64_t caches_ = 0;
  Values values_;
  std::vector<Role> roles_;
};

SearchSettings settings_of(const Node& node, bool is_greedy, bool is_whisper) {
  SearchSettings settings{.vocabulary = node.int_attr("vocab_size", -1),
                          .end_token = node.attr<int64_t>("eos_token_id"),
                          .padding_token = node.attr<int64_t>("pad_token_id"),
                          .max_length = 0,
                          .no_repeat_ngram_size = node.int_attr("no_repeat_ngram_size", 0),
                          .is_greedy = is_greedy,
                          .stops_early = node.flag_attr("early_stopping")};
  if (!is_whisper) return settings;
  const auto token = [&](const std::string& name) { return node.int_attr(name + "_token_id", -1); };
  settings.timestamps = {token("beginning_timestamp"),
                         {token("no_timestamps"), token("start_of_lm")},
                         {token("decoder_start"), token("translate"), token("transcribe")}};
  return settings;
}

Values generate(const Node& node, bool is_greedy) {
  const int64_t model_type = node.int_attr("model_type", 0);
  if (model_type < 0 || model_type > 2)
    fail(ErrorKind::unsupported, "model_type is {}, but must be 0, 1 or 2", model_type);
  if (node.wants_output(3) || node.wants_output(4) || node.has_input(kExtraTokens))
    fail(ErrorKind::unsupported,
         "cross_qk, non_speech_probs and extra_decoding_ids are not supported");
  const Dim max_length = node.size(node.input(kMaxLength));
  const Dim beams = is_greedy ? 1 : node.size(node.input(kBeams));
  const Dim returned = is_greedy ? 1 : node.size(node.input(kReturned));
  constexpr int64_t kMostBeams = 128;
  if (returned < 1 || returned > beams || beams > kMostBeams) {
    fail(ErrorKind::invalid_argument,
         "cannot return {} sequences of {} beams, which may be up to {}", returned, beams,
         kMostBeams);
  }
  const Start start = model_type == 0 ? start_decoder_only(node, checked_size(max_length))
                                      : start_encoder_decoder(node, model_type == 2);
  if (start.prompts.element_count() == 0 || start.prompts.dim(1) >= max_length) {
    fail(ErrorKind::invalid_argument, "prompts of shape {} are empty, or not under max_length, {}",
         start.prompts.shape(), max_length);
  }
  const DecoderInputs decoder(node, start, beams, max_length);

  Values operands = node.any_inputs();
  operands.resize(kSettingCount);
  for (const Setting scalar :
       {kMinLength, kLengthPenalty, kRepetitionPenalty, kLogitsProcessor, kTemperature}) {
    if (operands[scalar]) operands[scalar] = as_scalar(node.input(scalar));
  }
  operands[kInput] = operands[kAttentionMask] = {};
  operands[kPrompts] = start.prompts;
  if (start.logits) require_rank(start.logits, "the logits", 3, 3);
  operands.push_back(start.logits ? repeat(take(start.logits, ir::size_vector({-1}), 1), 0, beams)
                                  : Value());
  std::vector<Side> sides(operands.size(), Side::host);
  for (const Role role : decoder.roles())
    sides.push_back(role == Role::cache || role == Role::fixed ? Side::device : Side::host);
  operands.insert(operands.end(), decoder.values().begin(), decoder.values().end());
  const GenerationLoop loop{settings_of(node, is_greedy, model_type == 2), decoder.roles(),
                            node.wants_output(2)};
  const Subgraph body{&node.graph_attr("decoder")};
  const Values results = node.run({loop, sides}, operands, &body);
  const DType real =
      node.has_input(kLengthPenalty) ? node.input(kLengthPenalty).dtype() : DType::f32;
  return {results[0], cast(results[1], real), cast(results[2], real)};
}

Values lower_beam_search(const Node& node) { return generate(node, false); }

Value lower_greedy_search(const Node& node) {
  Values inputs = node.any_inputs();
  inputs.resize(std::max<size_t>(inputs.size(), kBeams));
  inputs.insert(inputs.begin() + kBeams, kRepetitionPenalty - kBeams, Value());
  return merge_axes(generate(node.with_inputs(inputs), true).front(), 0, 2);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"com.microsoft.BeamSearch", lower_beam_search, kLogitsProcessor + 1,
     "decoder decoder_start_token_id early_stopping encoder eos_token_id init_decoder model_type "
     "no_repeat_ngram_size pad_token_id vocab_size"},
    {"com.microsoft.GreedySearch", lower_greedy_search, 7,
     "decoder decoder_start_token_id encoder eos_token_id init_decoder model_type "
     "no_repeat_ngram_size pad_token_id vocab_size"},
    {"com.microsoft.WhisperBeamSearch", lower_beam_search, kSettingCount,
     "beginning_timestamp_token_id decoder decoder_output_cross_qk decoder_start_token_id "
     "early_stopping encoder eos_token_id init_decoder model_type no_repeat_ngram_size "
     "no_speech_token_id no_timestamps_token_id pad_token_id start_of_lm_token_id "
     "transcribe_token_id translate_token_id vocab_size"},
});

}  // namespace

std::span<const Operator> generation_operators() { return kOperators; }

}  // namespace headrace::ops
