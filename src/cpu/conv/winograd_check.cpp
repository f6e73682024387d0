#include "cpu/conv/winograd_check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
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
  const Matrix rows = as_matrix(filters.data(), filters.dtype(), kWinogradTaps * channels);
  std::vector<float> weights(kWinogradTaps * channels);
  std::vector<double> squares(count * channels);  // Summed over the taps.
  std::vector<double> shares(channels);           // Each filter counts alike, whatever its scale.
  for (int64_t filter = 0; filter < count; ++filter) {
    load_block(rows.from(filter, 0), weights.data(), 0, 1, std::ssize(weights));
    double* own = &squares[filter * channels];
    for (int64_t tap = 0; tap < kWinogradTaps; ++tap) {
      const float* line = &weights[tap * channels];
      for (int64_t c = 0; c < channels; ++c) own[c] += double{line[c]} * line[c];
    }
    const double total = std::reduce(own, own + channels);
    const bool is_bounded = total < kLargestWeight * kLargestWeight;
    if (!is_bounded || holds_small_integers(weights)) return {DType::f32, {0}};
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
  return gains;
}

WinogradCheck::WinogradCheck(Tensor gains, int64_t channels, WinogradVariant variant)
    : gains_(std::move(gains)),
      channel_gains_(static_cast<const float*>(gains_.data())),
      channels_(channels),
      span_(edge_of(variant) + 2) {}

std::optional<float> WinogradCheck::noise_scale(const float* const* pixels, float energy,
                                                const simd::WinogradTile& tile) const {
  if (!std::isfinite(energy)) return std::nullopt;
  if (energy < kLeastEnergy) return has_only_zeros(pixels) ? std::optional(0.0F) : std::nullopt;
  // Every window holds one of the four central pixels, so those nearly always settle it.
  const float least = kFaintestWindow * energy;
  if (faintest_central_pixel(pixels) < least && faintest_window(pixels, tile) < least)
    return std::nullopt;
  return std::sqrt(energy);
}

bool WinogradCheck::has_only_zeros(const float* const* pixels) const {
  return std::all_of(pixels, pixels + span_ * span_, [&](const float* pixel) {
    int nonzero = 0;
    for (int64_t c = 0; c < channels_; ++c) nonzero |= pixel[c] != 0 ? 1 : 0;
    return nonzero == 0;
  });
}

float WinogradCheck::faintest_central_pixel(const float* const* pixels) const {
  const float* const* corner = pixels + (span_ / 2 - 1) * (span_ + 1);
  const std::array central{corner[0], corner[1], corner[span_], corner[span_ + 1]};
  std::array<float, central.size()> energies{};
  simd::routines().pixel_energies(central, channels_, channel_gains(), energies.data());
  return std::ranges::min(energies);
}

float WinogradCheck::faintest_window(const float* const* pixels,
                                     const simd::WinogradTile& tile) const {
  std::array<float, WinogradTiles::kMostPoints> energies{};
  simd::routines().pixel_energies({pixels, pixels + span_ * span_}, channels_, channel_gains(),
                                  energies.data());
  // An outlier does not vouch for its own windows, where it may meet a weight of zero.
  *std::ranges::max_element(energies) = 0;
  float faintest = std::numeric_limits<float>::infinity();
  for (int64_t y = 0; y < tile.height; ++y) {
    for (int64_t x = 0; x < tile.width; ++x) {
      float window = 0;
      for (int64_t tap = 0; tap < kWinogradTaps; ++tap)
        window += energies[(y + tap / 3) * span_ + x + tap % 3];
      faintest = std::min(faintest, window);
    }
  }
  return faintest;
}

}  // namespace headrace::cpu
