// Sample and RegionPool. Each point or bin lists its pixels, and their channels are then summed.
#include "ir/sampling.h"

#include <algorithm>
#include <vector>

#include "cpu/formula/epilogue.h"
#include "cpu/kernels/blended.h"
#include "cpu/simd/array_routines.h"

namespace headrace::cpu {
namespace {

class SampleKernel final : public Kernel {
 public:
  explicit SampleKernel(const Setup& setup)
      : how_(*setup.step.core.as<ir::Sample>()),
        source_(setup),
        layout_(setup.layout(0)),
        sizes_(std::span(layout_.shape).subspan(1, layout_.shape.size() - 2)),
        points_(setup.address(1)),
        epilogue_(setup, Epilogue::Mode::plain),
        count_(setup.planned.core_shape[1]),
        channels_(setup.planned.core_shape[2]),
        tasks_(Split::at_most(std::min(kMostPoints, kElementsPerTask / channels_), count_)),
        groups_(setup.planned.core_shape[0]) {
    if (setup.step.core.inputs().size() > 2) images_ = setup.address(2);
  }

  void run(const Frame& frame) const override {
    const auto* x = static_cast<const float*>(source_.prepare(frame));
    frame.for_each(groups_ * tasks_.parts, [&](int64_t task, Workspace& workspace) {
      const int64_t group = task / tasks_.parts, part = task % tasks_.parts;
      const MatrixBlock block{group * count_ + tasks_.start(part), tasks_.length(part), 0,
                              channels_};
      const int64_t image = images_ ? images_->in<int64_t>(frame)[group] : group;
      const float* pixels = x + image * layout_.strides.front();
      const Rows<float> y = epilogue_.place(frame, workspace, block);
      const Taps listed = list_taps(pixels, points_.in<float>(frame) + block.row * sizes_.size(),
                                    block.rows, workspace);
      if (layout_.strides.back() == 1) {
        simd::array_routines().blend(
            {pixels, DType::f32, listed.taps, listed.starts, channels_, y});
      } else {
        blend_planes(pixels, listed, y);
      }
      epilogue_.complete(frame, workspace, block, y);
    });
  }

 private:
  static constexpr int64_t kMostPoints = 256;

  struct Taps {
    const simd::Tap* taps;
    std::span<const int64_t> starts;
  };

  [[gnu::flatten]] Taps list_taps(const float* pixels, const float* points, int64_t count,
                                  Workspace& workspace) const {
    const int64_t most_for_point = int64_t{1} << 2 * sizes_.size();
    auto* const taps = workspace.left.get<simd::Tap>(count * most_for_point);
    const std::span starts(workspace.right.get<int64_t>(count + 1), count + 1);
    const int64_t plane_stride = layout_.strides.back(), planes = plane_stride == 1 ? 1 : channels_;
    simd::Tap* next = taps;
    for (int64_t i = 0; i < count; ++i, points += sizes_.size()) {
      starts[i] = next - taps;
      ir::for_each_sample_tap(how_, points, sizes_, &layout_.strides[1],
                              [&](int64_t offset, float weight) {
                                *next++ = {offset, weight};
                                for (int64_t c = 0; c < planes; ++c)
                                  __builtin_prefetch(pixels + offset + c * plane_stride, 0, 2);
                              });
    }
    starts[count] = next - taps;
    return {taps, starts};
  }

  void blend_planes(const float* pixels, const Taps& listed, Rows<float> y) const {
    for (int64_t c = 0; c < channels_; ++c, pixels += layout_.strides.back()) {
      for (int64_t i = 0; i + 1 < std::ssize(listed.starts); ++i) {
        float sum = 0;
        for (int64_t t = listed.starts[i]; t < listed.starts[i + 1]; ++t)
          sum += pixels[listed.taps[t].offset] * listed.taps[t].weight;
        y[i][c] = sum;
      }
    }
  }

  ir::Sample how_;
  BlendedOperand source_;
  const ir::ConcreteLayout& layout_;
  std::span<const int64_t> sizes_;
  BufferAddress points_;
  std::optional<BufferAddress> images_;
  Epilogue epilogue_;
  int64_t count_;
  int64_t channels_;
  Split tasks_;
  int64_t groups_;
};

class RegionPoolKernel final : public Kernel {
 public:
  explicit RegionPoolKernel(const Setup& setup)
      : method_(setup.step.core.as<ir::RegionPool>()->method),
        source_(setup),
        image_(setup.layout(0).shape),
        shape_(setup.planned.core_shape),
        regions_(setup.address(1)),
        images_(setup.address(2)),
        epilogue_(setup, Epilogue::Mode::plain) {}

  void run(const Frame& frame) const override {
    const auto* x = static_cast<const float*>(source_.prepare(frame));
    const int64_t height = shape_[1], width = shape_[2], channels = shape_[3];
    frame.for_each(shape_[0], [&](int64_t region, Workspace& workspace) {
      constexpr int64_t kNumbers = ir::RegionPool::kAxisNumbers;
      const float* axes = regions_.in<float>(frame) + region * 2 * kNumbers;
      const float* pixels =
          x + images_.in<int64_t>(frame)[region] * image_[1] * image_[2] * channels;
      std::vector<Bin> columns(width);
      for (int64_t c = 0; c < width; ++c) columns[c].find(method_, axes + kNumbers, c, image_[2]);
      Bin rows;
      for (int64_t r = 0; r < height; ++r) {
        rows.find(method_, axes, r, image_[1]);
        const MatrixBlock block{(region * height + r) * width, width, 0, channels};
        const Rows<float> y = epilogue_.place(frame, workspace, block);
        for (int64_t c = 0; c < width; ++c) pool_bin(pixels, rows, columns[c], y[c], workspace);
        epilogue_.complete(frame, workspace, block, y);
      }
    });
  }

 private:
  using Bin = ir::BinTaps<float>;

  void pool_bin(const float* pixels, const Bin& rows, const Bin& columns, float* y,
                Workspace& workspace) const {
    const int64_t channels = shape_[3];
    const std::array<int64_t, 2> starts{0, std::ssize(rows.taps) * std::ssize(columns.taps)};
    auto* const taps = workspace.left.get<simd::Tap>(starts.back());
    simd::Tap* next = taps;
    for (const auto& row : rows.taps) {
      for (const auto& column : columns.taps)
        *next++ = {(row.position * image_[2] + column.position) * channels,
                   row.weight * column.weight};
    }
    const simd::Blend blend{pixels, DType::f32, taps, starts, channels, {y, 0}};
    if (method_ == ir::RegionPool::Method::mean) return simd::array_routines().blend(blend);
    simd::array_routines().largest_term(blend, ir::floor_of_bin(rows, columns));
  }

  ir::RegionPool::Method method_;
  BlendedOperand source_;
  std::span<const int64_t> image_;
  std::span<const int64_t> shape_;
  BufferAddress regions_;
  BufferAddress images_;
  Epilogue epilogue_;
};

}  // namespace

std::unique_ptr<Kernel> make_sample(const Setup& setup) {
  return std::make_unique<SampleKernel>(setup);
}

std::unique_ptr<Kernel> make_region_pool(const Setup& setup) {
  return std::make_unique<RegionPoolKernel>(setup);
}

}  // namespace headrace::cpu
