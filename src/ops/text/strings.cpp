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
  return pairwise<std::string>(node, DType::string, std::plus<>());
}

Value lower_full_match(const Node& node) {
  const auto regex = node.prepared([&] { return Regex(node.attr<std::string>("pattern")); });
  const auto step = [regex](std::span<const Tensor> inputs, StepContext& /*context*/) {
    const Tensor matches(DType::boolean, inputs[0].shape());
    std::ranges::transform(strings_of(inputs[0]), matches.elements<bool>().begin(),
                           [&](const std::string& word) { return regex->matches_whole(word); });
    return Tensors{matches};
  };
  return node.run({step}, {node.input(0, DType::string)}).front();
}

/// The rows along a new last axis after `shape`, each made as long as the longest with `padding`.
Tensor padded_rows(Integers shape, std::vector<Strings> rows, const std::string& padding) {
  size_t width = 0;
  for (const Strings& row : rows) width = std::max(width, row.size());
  shape.push_back(static_cast<int64_t>(width));
  Tensor table(DType::string, std::move(shape));
  auto next = strings_of(table).begin();
  for (Strings& row : rows) {
    row.resize(width, padding);
    next = std::ranges::move(row, next).out;
  }
  return table;
}

/// As Python's `str.split`, with an empty delimiter for its None.
Strings split(std::string_view rest, const std::string& delimiter, int64_t most_splits) {
  constexpr std::string_view kSpaces = " \t\n\v\f\r";
  Strings words;
  while (true) {
    if (delimiter.empty()) {
      rest.remove_prefix(std::min(rest.find_first_not_of(kSpaces), rest.size()));
      if (rest.empty()) return words;
    }
    size_t end = delimiter.empty() ? rest.find_first_of(kSpaces) : rest.find(delimiter);
    if (std::ssize(words) == most_splits) end = std::string_view::npos;
    words.emplace_back(rest.substr(0, end));
    if (end == std::string_view::npos) return words;
    rest.remove_prefix(end + delimiter.size());
  }
}

Values lower_split(const Node& node) {
  const auto step = [delimiter = node.find_attr<std::string>("delimiter").value_or(""),
                     most = node.int_attr("maxsplit", -1)](std::span<const Tensor> inputs,
                                                           StepContext& /*context*/) {
    std::vector<Strings> rows;
    Integers counts;
    for (const std::string& line : strings_of(inputs[0])) {
      counts.push_back(std::ssize(rows.emplace_back(split(line, delimiter, most))));
    }
    const Integers& shape = inputs[0].shape();
    return Tensors{padded_rows(shape, std::move(rows), ""),
                   from_integers(DType::i64, shape, counts)};
  };
  return node.run({step}, {node.input(0, DType::string)});
}

/// Bytes that are not UTF-8 stay as they are.
std::string with_case(std::string_view word, bool upper) {
  const auto change_case = upper ? os::to_upper : os::to_lower;
  std::string changed;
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

  Strings operator()(std::string_view line) const {
    Pieces pieces = token_ ? token_->matches_in(line) : Pieces{line};
    for (const Regex& separator : separators_) pieces = cut(pieces, separator);
    Strings tokens;
    for (const std::string_view piece : pieces) {
      if (std::cmp_greater_equal(count_characters(piece), shortest_)) tokens.emplace_back(piece);
    }
    return tokens;
  }

 private:
  using Pieces = std::vector<std::string_view>;

  static Pieces cut(const Pieces& pieces, const Regex& separator) {
    Pieces result;
    for (const std::string_view piece : pieces) {
      const char* start = piece.begin();
      for (const std::string_view match : separator.matches_in(piece)) {
        result.emplace_back(std::exchange(start, match.end()), match.begin());
      }
      result.emplace_back(start, piece.end());
    }
    return result;
  }

  int64_t shortest_;
  std::optional<Regex> token_;
  std::vector<Regex> separators_;
};

Value lower_tokenizer(const Node& node) {
  const auto step = [tokenize = node.prepared([&] { return Tokenizer(node); }),
                     marks = node.flag_attr("mark"), padding = node.attr<std::string>("pad_value")](
                        std::span<const Tensor> inputs, StepContext& /*context*/) {
    std::vector<Strings> rows;
    for (const std::string& line : strings_of(inputs[0])) {
      Strings& row = rows.emplace_back((*tokenize)(line));
      if (!marks) continue;
      row.emplace(row.begin(), "\x02");  // ASCII's start and end of text.
      row.emplace_back("\x03");
    }
    return Tensors{padded_rows(inputs[0].shape(), std::move(rows), padding)};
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
