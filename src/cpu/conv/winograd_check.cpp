#include "cpu/conv/winograd_check.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

namespace headrace::cpu {
namespace {

/// A bound on a result's rounding noise, as a part of the norms of its filter and its tile.
constexpr double kRelativeNoise = 0x1p-17;
/// A window with less than this part of its tile's energy would lose over 7 bits to the others.
constexpr float kFaintestWindow = 0x1p-14F;
/// In a lower energy, squares may have underflowed.
constexpr float kLeastEnergy = 0x1p-80F;
constexpr double kLeastChannelGain = 0x1p-40;
/// A finite energy bounds each pixel by 2^64. With weights below this, no transform overflows.
constexpr double kLargestWeight = 0x1p40;
constexpr TileVerdict kUnsuited{TileVerdict::Kind::unsuited, 0, 0};
constexpr float kNoiseOfExactFilter = -1;
/// Exact filters are summed a term at a time, which costs as much as this many pairs of an input
/// and an output channel do in a tile's GEMMs.
constexpr int64_t kChannelPairsPerExactTerm = 64;

/// Whether the weights are integers, or a power of two times integers of up to 8 bits.
bool holds_small_integers(std::span<const float> weights) {
  constexpr int kBits = 8;
  // An ordinary filter fails here at once, and needs no pass for its largest weight.
  const auto has_few_bits = [](float weight) {
    int exponent = 0;
    const float digits = std::ldexp(std::frexp(weight, &exponent), kBits);
    return digits == std::trunc(digits) || weight == std::trunc(weight);
  };
  if (!std::ranges::all_of(weights, has_few_bits)) return false;
  const float largest =
      std::abs(std::ranges::max(weights, {}, [](float weight) { return std::abs(weight); }));
  if (largest == 0) return false;
  const float unit = std::min(1.0F, std::ldexp(1.0F, std::ilogb(largest) + 1 - kBits));
  return std::ranges::all_of(weights, [&](float weight) { return std::fmod(weight, unit) == 0; });
}

}  // namespace

Tensor winograd_gains(const Tensor& filters) {
  const int64_t count = filters.shape().front(), channels = filters.shape().back();
  const int64_t taps = filters.shape()[1] * filters.shape()[2];
  const Matrix rows = as_matrix(filters.data(), filters.dtype(), taps * channels);
  std::vector<float> weights(taps * channels);
  std::vector<int64_t> exact;
  int64_t exact_terms = 0;
  std::vector<double> squares(count * channels);  // Summed over the taps.
  std::vector<double> shares(channels);           // Each filter counts alike, whatever its scale.
  for (int64_t filter = 0; filter < count; ++filter) {
    load_block(rows.from(filter, 0), weights.data(), 0, 1, std::ssize(weights));
    double* own = &squares[filter * channels];
    for (int64_t tap = 0; tap < taps; ++tap) {
      const float* line = &weights[tap * channels];
      for (int64_t c = 0; c < channels; ++c) own[c] += double{line[c]} * line[c];
    }
    const double total = std::reduce(own, own + channels);
    const bool is_bounded = total < kLargestWeight * kLargestWeight;
    if (is_bounded && holds_small_integers(weights)) {
      exact.push_back(filter);
      exact_terms += std::ssize(weights) - std::ranges::count(weights, 0.0F);
    }
    if (!is_bounded || exact_terms * kChannelPairsPerExactTerm > count * channels)
      return {DType::f32, {0}};
    if (total == 0) continue;
    for (int64_t c = 0; c < channels; ++c) shares[c] += own[c] / total;
  }

  Tensor gains(DType::f32, {channels + count});
  const std::span<float> target = gains.elements<float>();
  for (int64_t c = 0; c < channels; ++c) {
    target[c] =
        static_cast<float>(std::max(shares[c] / static_cast<double>(count), kLeastChannelGain));
  }
  for (int64_t filter = 0; filter < count; ++filter) {
    double most = 0;
    for (int64_t c = 0; c < channels; ++c)
      most = std::max(most, squares[filter * channels + c] / target[c]);
    target[channels + filter] = static_cast<float>(kRelativeNoise * std::sqrt(most));
  }
  for (const int64_t filter : exact) target[channels + filter] = kNoiseOfExactFilter;
  return gains;
}

WinogradCheck::WinogradCheck(Tensor gains, const std::vector<int64_t>& filter_shape,
                             WinogradVariant variant)
    : gains_(std::move(gains)),
      channel_gains_(static_cast<const float*>(gains_.data())),
      channels_(filter_shape[3]),
      window_height_(filter_shape[1]),
      window_width_(filter_shape[2]),
      span_(edge_of(variant) + 2) {
  const int64_t top = (window_height_ - 1) * span_, left = window_width_ - 1;
  const int64_t right = edge_of(variant) - 1, bottom = right * span_;
  probes_ = {top + left, top + right, bottom + left, bottom + right};
}

std::vector<int64_t> WinogradCheck::exact_filters() const {
  std::vector<int64_t> exact;
  for (int64_t filter = 0; filter < gains_.element_count() - channels_; ++filter) {
    if (noise()[filter] == kNoiseOfExactFilter) exact.push_back(filter);
  }
  return exact;
}

TileVerdict WinogradCheck::judge(const FloatTile& tile, float energy) const {
  using enum TileVerdict::Kind;
  if (!std::isfinite(energy)) return kUnsuited;
  if (energy < kLeastEnergy) {
    const auto pixels = std::span(tile.pixels).first(span_ * span_);
    const auto holds_zeros = [&](const float* pixel) { return is_blank(pixel); };
    return {std::ranges::all_of(pixels, holds_zeros) ? blank : unsuited, 0, 0};
  }
  if (faintest_probe(tile) >= kFaintestWindow * energy) return {ordinary, 0, std::sqrt(energy)};
  return judge_windows(tile, energy);
}

bool WinogradCheck::is_blank(const float* pixel) const {
  uint32_t bits = 0;
  for (int64_t c = 0; c < channels_; ++c) bits |= std::bit_cast<uint32_t>(pixel[c]);
  return std::bit_cast<float>(bits) == 0;
}

float WinogradCheck::faintest_probe(const FloatTile& tile) const {
  const auto& pixels = tile.pixels;
  const std::array probes{pixels[probes_[0]], pixels[probes_[1]], pixels[probes_[2]],
                          pixels[probes_[3]]};
  std::array<float, probes.size()> energies{};
  simd::routines().pixel_energies(probes, channels_, channel_gains(), energies.data());
  return std::min(std::min(energies[0], energies[1]), std::min(energies[2], energies[3]));
}

TileVerdict WinogradCheck::judge_windows(const FloatTile& tile, float energy) const {
  using enum TileVerdict::Kind;
  const auto pixels = std::span(tile.pixels).first(span_ * span_);
  std::array<float, WinogradTiles::kMostPoints> energies{};
  simd::routines().pixel_energies(pixels, channels_, channel_gains(), energies.data());
  uint64_t filled = 0;  // A bit for each pixel that is not blank.
  for (size_t i = 0; i < pixels.size(); ++i) {
    if (energies[i] >= kLeastEnergy || !is_blank(pixels[i])) filled |= uint64_t{1} << i;
  }
  // An outlier does not vouch for its own windows, where it may meet a weight of zero. Only where
  // it is alone do its other channels vouch.
  const auto strongest = std::ranges::max_element(energies) - energies.begin();
  energies[strongest] = 0;
  const float least = kFaintestWindow * energy;
  std::optional<bool> strongest_vouches;

  TileVerdict verdict{ordinary, 0, std::sqrt(energy)};
  for (int64_t y = 0; y < tile.results.height; ++y) {
    for (int64_t x = 0; x < tile.results.width; ++x) {
      float window = 0;
      uint64_t members = 0;
      for (int64_t row = y; row < y + window_height_; ++row) {
        const int64_t first = row * span_ + x;
        window +=
            energies[first] + energies[first + 1] + (window_width_ > 2 ? energies[first + 2] : 0);
        members |= ((uint64_t{1} << window_width_) - 1) << first;
      }
      if (window >= least) continue;
      if ((members & filled) == 0) {
        verdict.kind = sparse;
        verdict.blank_windows |= TileVerdict::window_bit(y, x);
        continue;
      }
      if ((members & filled) != uint64_t{1} << strongest) return kUnsuited;
      if (!strongest_vouches)
        strongest_vouches = energy_beside_strongest_channel(pixels[strongest]) >= least;
      if (!*strongest_vouches) return kUnsuited;
    }
  }
  return verdict;
}

float WinogradCheck::energy_beside_strongest_channel(const float* pixel) const {
  float strongest = 0, others = 0;
  for (int64_t c = 0; c < channels_; ++c) {
    const float energy = pixel[c] * pixel[c] * channel_gains_[c];
    others += std::min(energy, strongest);
    strongest = std::max(energy, strongest);
  }
  return others;
}

}  // namespace headrace::cpu
