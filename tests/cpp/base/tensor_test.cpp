#include <gtest/gtest.h>

#include <thread>

#include "base/elements.h"
#include "headrace/tensor.h"

namespace headrace::test {
namespace {

Tensor number(int64_t value) { return from_integers(DType::i64, {}, {&value, 1}); }

std::vector<int64_t> numbers_in(const Tensor& sequence) {
  std::vector<int64_t> numbers;
  for (const Tensor& item : sequence.items()) numbers.push_back(item.elements<int64_t>()[0]);
  return numbers;
}

TEST(Tensors, AShapeInBracesIsAShape) {
  EXPECT_EQ(Tensor(DType::f32, {}).element_count(), 1);
  EXPECT_EQ(Tensor(DType::f32, {0}).element_count(), 0);
}

TEST(Tensors, StringsLiveAsLongAsAnyCopy) {
  const std::string word(100, 'x');
  Tensor kept;
  {
    const Tensor strings(DType::string, {2, 1});
    strings.elements<std::string>()[1] = word;
    kept = strings.reshaped({2});
    cloned(strings).elements<std::string>()[1].clear();
  }
  EXPECT_EQ(kept.elements<std::string>()[0], "");
  EXPECT_EQ(kept.elements<std::string>()[1], word);
}

TEST(Tensors, AppendingLeavesEveryOtherSequenceAsItWas) {
  const Tensor start = Tensor::sequence({number(1)}).appended(number(2));
  std::vector<Tensor> longer(8);
  {
    std::vector<std::jthread> threads;
    threads.reserve(longer.size());
    for (int i = 0; i < 8; ++i)
      threads.emplace_back([&, i] { longer[i] = start.appended(number(i)); });
  }
  EXPECT_EQ(numbers_in(start), (std::vector<int64_t>{1, 2}));
  for (int i = 0; i < 8; ++i) EXPECT_EQ(numbers_in(longer[i]), (std::vector<int64_t>{1, 2, i}));
}

TEST(Tensors, AppendingRarelyMovesTheItems) {
  Tensor sequence = Tensor::sequence({});
  int moves = 0;
  for (int i = 0; i < 1000; ++i) {
    const Tensor longer = sequence.appended(number(i));
    moves += longer.items().data() == sequence.items().data() ? 0 : 1;
    sequence = longer;
  }
  EXPECT_LE(moves, 10);
}

TEST(Tensors, AValueIsReadOnlyAsWhatItIs) {
  EXPECT_THROW(number(1).items(), Error);
  EXPECT_THROW(Tensor::none().keys(), Error);
  EXPECT_THROW(Tensor::sequence({}).elements<char>(), Error);
  EXPECT_THROW(Tensor(DType::sequence, {1}), Error);
  EXPECT_THROW(Tensor::map(Tensor(DType::i64, {2}), Tensor(DType::f32, {3})), Error);
}

}  // namespace
}  // namespace headrace::test
