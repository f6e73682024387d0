#include "base/symbolic/dim.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>

#include "base/symbolic/symbols.h"
#include "headrace/error.h"

namespace headrace {
namespace {

using Point = std::vector<int64_t>;

class Sizes : public Symbols {
 public:
  explicit Sizes(const Point& sample) : Symbols(sample, std::vector(sample.size(), kSizeBounds)) {}
  Dim operator[](size_t index) const { return values()[index]; }
};

TEST(Dim, EqualPolynomialsAreTheSame) {
  const Sizes sizes({3, 5});
  const Dim a = sizes[0], b = sizes[1];
  EXPECT_TRUE(same((a + b) * (a - b), a * a - b * b));
  EXPECT_TRUE((a + 2 - a).is(2));
  EXPECT_TRUE(same(floor_div(a * b * 768, a * 64), b * 12));
  EXPECT_TRUE(same(floor_div(a * a - b * b, a + b), a - b));
  EXPECT_FALSE(exact_div(a * b + 1, a));
}

TEST(Dim, StridesCompose) {
  const Sizes sizes({37});
  EXPECT_TRUE(same(ceil_div(ceil_div(sizes[0], 2), 2), ceil_div(sizes[0], 4)));
  EXPECT_TRUE(same(floor_div(sizes[0] + 2 - 3, 2) + 1, ceil_div(sizes[0], 2)));
}

TEST(Dim, WhatIsProvedLeavesNoGuard) {
  const Sizes sizes({0, 1});
  const Dim a = sizes[0], b = sizes[1];
  EXPECT_TRUE(a * b >= 0);
  EXPECT_TRUE(a != -1);
  EXPECT_TRUE(a < a + b + 1);
  EXPECT_TRUE(min(a, 512) <= a);
  EXPECT_TRUE(floor_div(a, 3) * 3 <= a);
  EXPECT_TRUE(same(min(a, std::numeric_limits<int64_t>::max()), a));
  EXPECT_EQ(sizes.guards().size(), 0);
}

TEST(Dim, AGuardAdmitsOnlyCallsThatWouldDecideAlike) {
  const Sizes sizes({2, 7});
  EXPECT_TRUE(sizes[0] < sizes[1]);
  EXPECT_EQ(sizes[0].specialize(), 2);
  EXPECT_TRUE(sizes.admit(Point{2, 3}));
  EXPECT_FALSE(sizes.admit(Point{2, 2}));
  EXPECT_FALSE(sizes.admit(Point{1, 7}));
}

TEST(Dim, AGuardAfterFreezingIsAFault) {
  Sizes sizes({2, 7});
  sizes.freeze();
  EXPECT_TRUE(sizes[0] >= 0);
  EXPECT_THROW(static_cast<void>(sizes[0] == sizes[1]), Error);
}

TEST(Symbols, EqualSizesMerge) {
  Sizes sizes({1, 1, 2});
  EXPECT_TRUE(sizes[0] == sizes[1] && sizes[2] == sizes[0] + sizes[1]);
  EXPECT_TRUE(sizes.refine());
  EXPECT_EQ(sizes[1].key(), sizes[0].key());
  EXPECT_EQ(sizes[2].key(), (2 * sizes[0]).key());
  EXPECT_FALSE(sizes.refine());
  EXPECT_TRUE(sizes.admit(Point{4, 4, 8}));
  EXPECT_FALSE(sizes.admit(Point{4, 5, 9}));
}

TEST(Symbols, ASliceThatFitsBoundsItsLength) {
  Sizes sizes({9});
  EXPECT_TRUE(min(sizes[0], 512) == sizes[0]);
  EXPECT_TRUE(sizes.refine());
  EXPECT_EQ(min(sizes[0], 512).key(), sizes[0].key());
  EXPECT_TRUE(sizes.admit(Point{512}));
  EXPECT_FALSE(sizes.admit(Point{513}));
}

/// A Dim, and the same expression in plain integers.
struct Expression {
  Dim dim;
  std::function<int64_t(const Point&)> at;
};

int64_t rounded_down(int64_t a, int64_t b) {
  return static_cast<int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}

class RandomDims : public testing::Test {
 protected:
  static constexpr int kTrials = 4000;

  int64_t between(int64_t lowest, int64_t highest) {
    return std::uniform_int_distribution(lowest, highest)(engine_);
  }

  Point point(int64_t highest) {
    return {between(0, highest), between(0, highest), between(0, highest)};
  }

  Expression expression(const Sizes& sizes, int depth) {
    if (depth == 0 || between(0, 5) == 0) {
      const int64_t number = between(-4, 8), symbol = between(0, 2);
      if (between(0, 2) == 0) return {number, [=](const Point&) { return number; }};
      return {sizes[symbol], [=](const Point& p) { return p[symbol]; }};
    }
    const Expression a = expression(sizes, depth - 1), b = expression(sizes, depth - 1);
    const int64_t k = between(0, 4) == 0 ? between(-3, -1) : between(1, 6);
    const auto with = [&](const Dim& dim, auto plain) {
      return Expression{dim, [=](const Point& p) { return plain(a.at(p), b.at(p)); }};
    };
    using I = int64_t;
    switch (between(0, 7)) {
      case 0: return with(a.dim + b.dim, std::plus<>());
      case 1: return with(a.dim - b.dim, std::minus<>());
      case 2: return with(a.dim * b.dim, std::multiplies<>());
      case 3: return with(min(a.dim, b.dim), [](I x, I y) { return std::min(x, y); });
      case 4: return with(max(a.dim, b.dim), [](I x, I y) { return std::max(x, y); });
      case 5: return with(floor_div(a.dim, k), [=](I x, I) { return rounded_down(x, k); });
      case 6: return with(ceil_div(a.dim, k), [=](I x, I) { return -rounded_down(-x, k); });
      default:
        return with(floor_div(a.dim, max(b.dim, 1)),
                    [](I x, I y) { return rounded_down(x, std::max<I>(y, 1)); });
    }
  }

 private:
  std::mt19937_64 engine_{1};
};

TEST_F(RandomDims, SimplifiedFormsEvaluateAsWrittenAndStayWithinBounds) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const Point sample = point(9);
    const Sizes sizes(sample);
    const Expression e = expression(sizes, 3);
    ASSERT_EQ(e.dim.sample(), e.at(sample)) << trial;
    for (int i = 0; i < 10; ++i) {
      const Point p = point(30);
      ASSERT_EQ(e.dim.evaluate(p), e.at(p)) << trial;
      ASSERT_GE(e.at(p), bounds_of(e.dim).lowest) << trial;
      ASSERT_LE(e.at(p), bounds_of(e.dim).highest) << trial;
    }
    ASSERT_EQ(sizes.guards().size(), 0) << trial;
  }
}

TEST_F(RandomDims, AComparisonHoldsForEveryCallThatIsAdmitted) {
  int proved = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Point sample = point(9);
    const Sizes sizes(sample);
    const Expression a = expression(sizes, 3), b = expression(sizes, 2);
    const bool at_most = a.dim <= b.dim, equal = a.dim == b.dim;
    proved += sizes.guards().size() == 0 && !a.dim.is_constant() ? 1 : 0;
    ASSERT_TRUE(sizes.admit(sample)) << trial;
    for (int i = 0; i < 20; ++i) {
      const Point p = point(12);
      if (!sizes.admit(p)) continue;
      ASSERT_EQ(a.at(p) <= b.at(p), at_most) << trial;
      ASSERT_EQ(a.at(p) == b.at(p), equal) << trial;
    }
  }
  EXPECT_GT(proved, kTrials / 50);
}

TEST_F(RandomDims, RefinedSymbolsKeepTheirValuesForEveryCallThatIsAdmitted) {
  int refined = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    Sizes sizes(point(3));
    for (int i = 0; i < 4; ++i) {
      const Expression a = expression(sizes, 2), b = expression(sizes, 1);
      if (a.dim.sample() == b.dim.sample()) static_cast<void>(a.dim == b.dim);
    }
    if (!sizes.refine()) continue;
    ++refined;
    for (int i = 0; i < 40; ++i) {
      const Point p = point(4);
      if (!sizes.admit(p)) continue;
      for (size_t k = 0; k < p.size(); ++k) {
        ASSERT_EQ(sizes[k].evaluate(p), p[k]) << trial;
        ASSERT_GE(p[k], bounds_of(sizes[k]).lowest) << trial;
        ASSERT_LE(p[k], bounds_of(sizes[k]).highest) << trial;
      }
    }
  }
  EXPECT_GT(refined, kTrials / 20);
}

}  // namespace
}  // namespace headrace
