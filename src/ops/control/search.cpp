#include "ops/control/search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>
#include <utility>

namespace headrace::ops {
namespace {

constexpr float kForbidden = std::numeric_limits<float>::lowest();

/// Forbids the tokens from `first` up to `end`, as far as they exist.
void forbid(std::span<float> scores, int64_t first, int64_t end) {
  for (int64_t i = std::max<int64_t>(first, 0); i < std::min(end, std::ssize(scores)); ++i)
    scores[i] = kForbidden;
}

void forbid(std::span<float> scores, int64_t token) { forbid(scores, token, token + 1); }

void forbid_zeros(std::span<float> scores, const int64_t* mask) {
  for (size_t i = 0; i < scores.size(); ++i) scores[i] = mask[i] == 0 ? kForbidden : scores[i];
}

float log_sum_exp(std::span<const float> scores) {
  const float largest = std::ranges::max(scores);
  double total = 0;
  for (const float score : scores) total += std::exp(score - largest);
  return largest + static_cast<float>(std::log(total));
}

void penalise_repeats(const Tokens& tokens, float penalty, std::span<float> scores) {
  for (const int64_t token : std::set(tokens.begin(), tokens.end())) {
    if (token < 0 || token >= std::ssize(scores)) continue;
    scores[token] = scores[token] < 0 ? scores[token] * penalty : scores[token] / penalty;
  }
}

void forbid_repeated_ngrams(const Tokens& tokens, int64_t size, std::span<float> scores) {
  for (int64_t start = 0; start + size <= std::ssize(tokens); ++start) {
    if (std::equal(tokens.end() - (size - 1), tokens.end(), tokens.begin() + start))
      forbid(scores, tokens[start + size - 1]);
  }
}

// Timestamps come in pairs and never go back, and one is due when all together outweigh any word.
void apply_timestamp_rules(const Tokens& tokens, const TimestampTokens& special, int64_t end_token,
                           std::span<float> scores) {
  constexpr int64_t kLatestFirstTimestamp = 50;
  const int64_t first = special.first_timestamp;
  const int64_t vocabulary = std::ssize(scores);
  const auto is_timestamp = [&](int64_t token) { return token >= first; };
  const bool has_begun = std::any_of(tokens.begin(), tokens.end() - 1, is_timestamp);
  for (const int64_t token : special.never_allowed) forbid(scores, token);
  if (has_begun) {
    for (const int64_t token : special.prompt_only) forbid(scores, token);
  } else {
    forbid(scores, first + kLatestFirstTimestamp + 1, vocabulary);
  }
  const bool opens_pair =
      is_timestamp(tokens.back()) && has_begun && !is_timestamp(tokens.end()[-2]);
  if (opens_pair) {
    forbid(scores, 0, end_token);
  } else if (is_timestamp(tokens.back())) {
    forbid(scores, first, vocabulary);
  }
  const auto latest = std::find_if(tokens.rbegin(), tokens.rend(), is_timestamp);
  if (latest != tokens.rend()) forbid(scores, first, opens_pair ? *latest : *latest + 1);
  if (log_sum_exp(scores.subspan(first)) > std::ranges::max(scores.first(first)))
    forbid(scores, 0, first);
}

/// The positions of the `count` highest scores, in order. Of equals the first wins, and NaN loses.
std::vector<int64_t> highest(std::span<const float> scores, int64_t count) {
  const auto rank = [&](int64_t i) {
    return std::pair(std::isnan(scores[i]) ? std::numeric_limits<float>::infinity() : -scores[i],
                     i);
  };
  std::vector<int64_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto end = order.begin() + std::min(count, std::ssize(order));
  std::ranges::partial_sort(order, end, {}, rank);
  return {order.begin(), end};
}

}  // namespace

Search::Search(SearchSettings settings, const std::vector<Tokens>& prompts)
    : settings_(std::move(settings)),
      prompt_length_(std::ssize(prompts.front())),
      outcomes_(prompts.size()) {
  // The beams of a prompt start alike, so at first only one of them counts.
  constexpr float kDuplicate = -1e9F;
  for (const Tokens& prompt : prompts) {
    for (int64_t beam = 0; beam < settings_.beams; ++beam)
      rows_.push_back({prompt, beam == 0 ? 0 : kDuplicate});
  }
}

bool Search::is_done() const {
  return length() >= settings_.max_length || std::ranges::all_of(outcomes_, &Outcome::is_done);
}

void Search::apply_rules(int64_t row, std::span<float> scores) const {
  const SearchSettings& s = settings_;
  if (s.repetition_penalty != 1) penalise_repeats(tokens(row), s.repetition_penalty, scores);
  if (s.no_repeat_ngram_size > 0)
    forbid_repeated_ngrams(tokens(row), s.no_repeat_ngram_size, scores);
  if (!s.vocabulary_mask.empty()) forbid_zeros(scores, s.vocabulary_mask.data());
  if (!s.prefix_masks.empty() && length() == prompt_length_)
    forbid_zeros(scores, &s.prefix_masks[row / s.beams * s.vocabulary]);
  if (length() < s.min_length) forbid(scores, s.end_token);
  for (float& score : scores) score /= s.temperature;
  if (s.timestamps) apply_timestamp_rules(tokens(row), *s.timestamps, s.end_token, scores);
}

std::vector<int64_t> Search::advance(std::span<float> logits) {
  const int64_t vocabulary = settings_.vocabulary;
  for (int64_t row = 0; row < std::ssize(rows_); ++row) {
    const std::span<float> scores = logits.subspan(row * vocabulary, vocabulary);
    if (settings_.is_greedy) {
      apply_rules(row, scores);
      continue;
    }
    const float total = log_sum_exp(scores);
    for (float& score : scores) score -= total;
    apply_rules(row, scores);
    for (float& score : scores) score += rows_[row].score;
  }

  std::vector<Hypothesis> next;
  std::vector<int64_t> parents;
  const int64_t candidates = settings_.beams * vocabulary;
  for (int64_t prompt = 0; prompt < std::ssize(outcomes_); ++prompt) {
    const std::span<const float> scores = logits.subspan(prompt * candidates, candidates);
    const std::vector<Choice> choices = settings_.is_greedy
                                            ? std::vector{choose_greedily(prompt, scores)}
                                            : choose_beams(prompt, scores);
    for (const Choice& choice : choices) {
      next.push_back({tokens(choice.row), choice.score});
      next.back().tokens.push_back(choice.token);
      parents.push_back(choice.row);
    }
  }
  rows_ = std::move(next);
  return parents;
}

Search::Choice Search::choose_greedily(int64_t prompt, std::span<const float> scores) {
  const int64_t token = highest(scores, 1).front();
  bool& is_done = outcomes_[prompt].is_done;
  is_done = is_done || token == settings_.end_token;
  return {prompt, is_done ? settings_.padding_token : token, 0};
}

std::vector<Search::Choice> Search::choose_beams(int64_t prompt, std::span<const float> scores) {
  const int64_t beams = settings_.beams;
  Outcome& outcome = outcomes_[prompt];
  std::vector<Choice> choices;
  if (!outcome.is_done) {
    // Each beam has one end token, so twice as many candidates always leave enough that go on.
    const std::vector<int64_t> best = highest(scores, 2 * beams);
    for (int64_t rank = 0; rank < std::ssize(best) && std::ssize(choices) < beams; ++rank) {
      const Choice choice{prompt * beams + best[rank] / settings_.vocabulary,
                          best[rank] % settings_.vocabulary, scores[best[rank]]};
      if (choice.token != settings_.end_token) {
        choices.push_back(choice);
      } else if (rank < beams) {
        keep_if_among_best(outcome.finished, {tokens(choice.row), per_length(choice.score)});
      }
    }
    outcome.is_done = std::ssize(outcome.finished) == beams &&
                      (settings_.stops_early ||
                       outcome.finished.back().score >= per_length(scores[best.front()]));
  }
  choices.resize(beams, {prompt * beams, settings_.padding_token, 0});
  return choices;
}

float Search::per_length(float score) const {
  return score / std::pow(static_cast<float>(length()), settings_.length_penalty);
}

void Search::keep_if_among_best(std::vector<Hypothesis>& finished, Hypothesis hypothesis) const {
  const auto worse = std::ranges::find_if(
      finished, [&](const Hypothesis& other) { return other.score < hypothesis.score; });
  finished.insert(worse, std::move(hypothesis));
  if (std::ssize(finished) > settings_.beams) finished.pop_back();
}

std::vector<Search::Hypothesis> Search::results(int64_t prompt) const {
  if (settings_.is_greedy) return {rows_[prompt]};
  std::vector<Hypothesis> best = outcomes_[prompt].finished;
  if (outcomes_[prompt].is_done) return best;
  for (const Hypothesis& row : std::span(rows_).subspan(prompt * settings_.beams, settings_.beams))
    keep_if_among_best(best, {row.tokens, per_length(row.score)});
  return best;
}

}  // namespace headrace::ops
