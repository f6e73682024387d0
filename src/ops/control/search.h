// Choosing a language model's next tokens from its logits, on the host, as ONNX Runtime's search
// operators do.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace headrace::ops {

using Tokens = std::vector<int64_t>;

/// Whisper's special tokens. Timestamps are all those from `first_timestamp` on.
struct TimestampTokens {
  int64_t first_timestamp;
  Tokens never_allowed;
  Tokens prompt_only;
};

struct SearchSettings {
  int64_t vocabulary;
  int64_t end_token;
  int64_t padding_token;
  int64_t max_length;
  int64_t min_length = 0;
  float repetition_penalty = 1;
  float temperature = 1;
  int64_t no_repeat_ngram_size = 0;
  /// Zero for a token that is never chosen; or empty.
  std::vector<int64_t> vocabulary_mask = {};
  /// The same for the first new token, for each prompt in turn.
  std::vector<int64_t> prefix_masks = {};
  std::optional<TimestampTokens> timestamps = std::nullopt;

  /// A greedy search has one beam, and keeps no scores.
  bool is_greedy = false;
  int64_t beams = 1;
  float length_penalty = 1;
  bool stops_early = false;
};

/// Its rows are the beams of each prompt in turn.
class Search {
 public:
  struct Hypothesis {
    Tokens tokens;
    float score;
  };

  Search(SearchSettings settings, const std::vector<Tokens>& prompts);

  bool is_done() const;
  int64_t length() const { return std::ssize(rows_.front().tokens); }
  const Tokens& tokens(int64_t row) const { return rows_[row].tokens; }

  /// Adds a token to each row, and returns the row that each continues. `logits` has the
  /// vocabulary of each row, and becomes the scores that were ranked.
  std::vector<int64_t> advance(std::span<float> logits);

  /// The best first. They lack the end token.
  std::vector<Hypothesis> results(int64_t prompt) const;

 private:
  struct Outcome {
    std::vector<Hypothesis> finished;  ///< The best first.
    bool is_done = false;
  };
  struct Choice {
    int64_t row;
    int64_t token;
    float score;
  };

  void apply_rules(int64_t row, std::span<float> scores) const;
  Choice choose_greedily(int64_t prompt, std::span<const float> scores);
  std::vector<Choice> choose_beams(int64_t prompt, std::span<const float> scores);
  float per_length(float score) const;
  void keep_if_among_best(std::vector<Hypothesis>& finished, Hypothesis hypothesis) const;

  SearchSettings settings_;
  int64_t prompt_length_;
  std::vector<Hypothesis> rows_;
  std::vector<Outcome> outcomes_;  ///< For each prompt.
};

}  // namespace headrace::ops
