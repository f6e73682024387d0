// Operators on strings, which hold UTF-8.
#include "ops/text/strings.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/elements.h"
#include "base/os/letter_case.h"
#include "base/strided.h"
#include "encoding/utf8.h"
#include "ops/families.h"
#include "ops/text/dictionary.h"
#include "ops/text/regex.h"

namespace headrace::ops {
namespace {

using Strings = std::vector<std::string>;
using Pieces = std::vector<std::string_view>;

std::span<std::string> strings_of(const Tensor& tensor) { return tensor.elements<std::string>(); }

/// `combine(a, b)` for each pair of the two inputs, which broadcast.
template <class Result, class Combine>
Value pairwise(const Node& node, DType dtype, Combine combine) {
  const Value &a = node.input(0, DType::string), &b = node.input(1, DType::string);
  const auto step = [=](std::span<const Tensor> inputs, StepContext& /*context*/) {
    const Tensor result(dtype, to_integers(inputs[2]));
    Integers position(result.shape().size());
    const auto at_position = [&](const Tensor& x) -> const std::string& {
      int64_t index = 0;
      auto coordinate = position.end() - std::ssize(x.shape());
      for (const int64_t size : x.shape()) index = index * size + std::min(*coordinate++, size - 1);
      return strings_of(x)[index];
    };
    for (Result& element : result.elements<Result>()) {
      element = combine(at_position(inputs[0]), at_position(inputs[1]));
      next_position(position, result.shape());
    }
    return Tensors{result};
  };
  return node.run({step}, {a, b, ir::size_vector(ir::broadcast_shapes(a.shape(), b.shape()))})[0];
}

Value lower_concat(const Node& node) {
  return pairwise<std::string>(node, DType::string, [](const std::string& a, const std::string& b) {
    std::string joined;
    joined.reserve(a.size() + b.size());
    joined.append(a).append(b);
    return joined;
  });
}

Value lower_full_match(const Node& node) {
  const auto regex = node.prepared([&] { return Regex(node.attr<std::string>("pattern")); });
  const auto step = [regex](std::span<const Tensor> inputs, StepContext& /*context*/) {
    const Tensor matches(DType::boolean, inputs[0].shape());
    Matcher matcher;
    std::ranges::transform(
        strings_of(inputs[0]), matches.elements<bool>().begin(),
        [&](const std::string& word) { return matcher.matches_whole(*regex, word); });
    return Tensors{matches};
  };
  return node.run({step}, {node.input(0, DType::string)}).front();
}

/// Rows of pieces of strings, laid end to end.
struct RaggedRows {
  Pieces pieces;
  Integers lengths;

  /// Calls `add_pieces(line, pieces)` for each line.
  template <class AddPieces>
  RaggedRows(const Tensor& lines, AddPieces add_pieces) {
    for (const std::string& line : strings_of(lines)) {
      const int64_t before = std::ssize(pieces);
      add_pieces(line, pieces);
      lengths.push_back(std::ssize(pieces) - before);
    }
  }

  /// Along a new last axis after `shape`, each row made as long as the longest.
  Tensor padded(Integers shape, std::string_view padding) const {
    const int64_t width = lengths.empty() ? 0 : std::ranges::max(lengths);
    shape.push_back(width);
    Tensor table(DType::string, std::move(shape));
    auto place = strings_of(table).begin();
    auto piece = pieces.begin();
    for (const int64_t length : lengths) {
      for (int64_t i = 0; i < width; ++i) *place++ = i < length ? *piece++ : padding;
    }
    return table;
  }
};

/// As Python's `str.split`, with an empty delimiter for its None.
void split(std::string_view rest, std::string_view delimiter, int64_t most_splits, Pieces& words) {
  const auto is_space = [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); };
  for (int64_t splits = 0;; ++splits) {
    if (delimiter.empty()) {
      rest.remove_prefix(std::ranges::find_if_not(rest, is_space) - rest.begin());
      if (rest.empty()) return;
    }
    size_t end = delimiter.empty() ? std::ranges::find_if(rest, is_space) - rest.begin()
                                   : rest.find(delimiter);
    if (splits == most_splits) end = rest.size();
    words.push_back(rest.substr(0, end));
    if (end >= rest.size()) return;
    rest.remove_prefix(end + delimiter.size());
  }
}

Values lower_split(const Node& node) {
  const auto step = [delimiter = node.find_attr<std::string>("delimiter").value_or(""),
                     most = node.int_attr("maxsplit", -1)](std::span<const Tensor> inputs,
                                                           StepContext& /*context*/) {
    const RaggedRows rows(inputs[0], [&](std::string_view line, Pieces& words) {
      split(line, delimiter, most, words);
    });
    const Integers& shape = inputs[0].shape();
    return Tensors{rows.padded(shape, ""), from_integers(DType::i64, shape, rows.lengths)};
  };
  return node.run({step}, {node.input(0, DType::string)});
}

/// Bytes that are not UTF-8 stay as they are.
std::string with_case(std::string_view word, bool upper) {
  const auto change_case = upper ? os::to_upper : os::to_lower;
  const auto is_ascii = [](char c) { return static_cast<unsigned char>(c) < 0x80; };
  std::string changed(word.begin(), std::ranges::find_if_not(word, is_ascii));
  const char first = upper ? 'a' : 'A';
  for (char& c : changed) {
    if (c >= first && c <= first + ('z' - 'a')) c ^= 'a' ^ 'A';
  }
  word.remove_prefix(changed.size());
  while (!word.empty()) {
    const Utf8Character character = first_character(word);
    if (character.code_point) {
      append_utf8(changed, change_case(*character.code_point));
    } else {
      changed += character.bytes;
    }
    word.remove_prefix(character.bytes.size());
  }
  return changed;
}

Value lower_normalizer(const Node& node) {
  const Value& x = node.input(0, DType::string);
  require_rank(x, "the input", 1, 2);
  if (x.rank() == 2 && x.dim(0) != 1) {
    fail(ErrorKind::invalid_argument, "the input has shape {}, but must be one row", x.shape());
  }
  const bool exact = node.flag_attr("is_case_sensitive");
  const auto stop_words = node.prepared([&] {
    std::unordered_set<std::string> words;
    for (const std::string& word : node.list_attr<std::string>("stopwords")) {
      words.insert(exact ? word : with_case(word, false));
    }
    return words;
  });
  const auto action = node.choice_attr("case_change_action", {"NONE", "LOWER", "UPPER"});
  const auto step = [=](std::span<const Tensor> inputs, StepContext& /*context*/) {
    Strings kept;
    kept.reserve(inputs[0].element_count());
    for (const std::string& word : strings_of(inputs[0])) {
      if (!stop_words->empty() && stop_words->contains(exact ? word : with_case(word, false)))
        continue;
      kept.push_back(action == "NONE" ? word : with_case(word, action == "UPPER"));
    }
    if (kept.empty()) kept.emplace_back();
    Integers shape = inputs[0].shape();
    shape.back() = std::ssize(kept);
    return Tensors{from_strings(std::move(shape), std::move(kept))};
  };
  return node.run({step}, {x}).front();
}

/// Finds the matches of one pattern, or what lies between those of several.
class Tokenizer {
 public:
  explicit Tokenizer(const Node& node) : shortest_(node.count_attr("mincharnum")) {
    const auto token = node.find_attr<std::string>("tokenexp");
    const Strings separators = node.list_attr<std::string>("separators");
    if (token.has_value() != separators.empty()) {
      fail(ErrorKind::invalid_model, "exactly one of 'tokenexp' and 'separators' must be given");
    }
    if (token || separators == Strings{""}) {
      token_ = Regex(token.value_or("(?s)."));
      return;
    }
    for (const std::string& pattern : separators) separators_.emplace_back(pattern);
  }

  /// Adds them to the end of `tokens`.
  void add_tokens(std::string_view line, Matcher& matcher, Pieces& tokens) const {
    const int64_t first = std::ssize(tokens);
    if (token_) {
      matcher.add_matches(*token_, line, tokens);
    } else {
      tokens.push_back(line);
    }
    for (const Regex& separator : separators_) {
      const int64_t end = std::ssize(tokens);
      for (int64_t i = first; i < end; ++i) cut(tokens[i], separator, matcher, tokens);
      tokens.erase(tokens.begin() + first, tokens.begin() + end);
    }
    const auto is_short = [&](std::string_view token) {
      return std::cmp_less(count_characters(token), shortest_);
    };
    tokens.erase(std::remove_if(tokens.begin() + first, tokens.end(), is_short), tokens.end());
  }

 private:
  /// Adds what lies before each match, and after the last.
  static void cut(std::string_view piece, const Regex& separator, Matcher& matcher,
                  Pieces& pieces) {
    const size_t first = pieces.size();
    matcher.add_matches(separator, piece, pieces);
    const char* start = piece.begin();
    for (std::string_view& match : std::span(pieces).subspan(first))
      match = {std::exchange(start, match.end()), match.begin()};
    pieces.emplace_back(start, piece.end());
  }

  int64_t shortest_;
  std::optional<Regex> token_;
  std::vector<Regex> separators_;
};

Value lower_tokenizer(const Node& node) {
  const auto step = [tokenize = node.prepared([&] { return Tokenizer(node); }),
                     marks = node.flag_attr("mark"), padding = node.attr<std::string>("pad_value")](
                        std::span<const Tensor> inputs, StepContext& /*context*/) {
    Matcher matcher;
    const RaggedRows rows(inputs[0], [&](std::string_view line, Pieces& tokens) {
      if (marks) tokens.emplace_back("\x02");  // ASCII's start and end of text.
      tokenize->add_tokens(line, matcher, tokens);
      if (marks) tokens.emplace_back("\x03");
    });
    return Tensors{rows.padded(inputs[0].shape(), padding)};
  };
  return node.run({step}, {node.input(0, DType::string)}).front();
}

constexpr auto kOperators = std::to_array<Operator>({
    {"RegexFullMatch", lower_full_match, 1, "pattern"},
    {"StringConcat", lower_concat, 2},
    {"StringNormalizer", lower_normalizer, 1,
     "case_change_action is_case_sensitive locale stopwords"},
    {"StringSplit", lower_split, 1, "delimiter maxsplit"},
    {"com.microsoft.Tokenizer", lower_tokenizer, 1,
     "mark mincharnum pad_value separators tokenexp"},
});

}  // namespace

Value equal_strings(const Node& node) {
  return pairwise<bool>(node, DType::boolean, std::equal_to<>());
}

Tensors rank_strings(std::span<const Tensor> inputs, StepContext& /*context*/) {
  Strings words(strings_of(inputs[0]).begin(), strings_of(inputs[0]).end());
  std::ranges::sort(words);
  words.erase(std::ranges::unique(words).begin(), words.end());
  const Tensor distinct = from_strings({std::ssize(words)}, words);
  return {distinct,
          from_integers(DType::i64, inputs[0].shape(), Dictionary(distinct).find(inputs[0]))};
}

std::span<const Operator> string_operators() { return kOperators; }

}  // namespace headrace::ops
