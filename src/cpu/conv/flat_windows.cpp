// Pools and depthwise convolutions with vectors along a row of the image, in place of across its
// channels. Each tap is then the row, shifted. That suits few channels, and lets a pool reduce the
// rows of its window before the columns.
#include <algorithm>
#include <limits>

#include "cpu/conv/windows.h"
#include "cpu/formula/epilogue.h"
#include "cpu/simd/array_routines.h"

namespace headrace::cpu {
namespace {

/// The pixels of a padded row that `outputs` adjacent windows span.
int64_t span_of(const ir::WindowGeometry& g, int64_t outputs) {
  return (outputs - 1) * g.strides[2] + (g.size[2] - 1) * g.dilations[2] + 1;
}

class FlatWindowKernel final : public Kernel {
 public:
  FlatWindowKernel(const Setup& setup, const ir::Window& window)
      : setup_(setup),
        image_(setup, window),
        epilogue_(setup, Epilogue::Mode::plain),
        channels_(image_->output_channels),
        lanes_(simd::routines().lanes) {
    const auto* pool = setup.step.core.as<ir::Pool>();
    const bool finds_maximum = pool != nullptr && pool->op == ir::ReduceOp::maximum;
    slide_ = finds_maximum ? simd::array_routines().flat_maximum : simd::array_routines().flat_sum;
    if (finds_maximum) padding_ = -kInfinity;
    if (pool == nullptr) packed_ = depthwise_weights(setup.step, setup.weights);
    const int64_t width = image_->output[2];
    const int64_t longest = std::max(kElementsPerTask / channels_, 4 * span_of(*image_, 1));
    tasks_ = {split_rows(image_->output_pixels() / width, span_of(*image_, width) * channels_),
              Split::at_most(longest, width)};
  }

  void run(const Frame& frame) const override {
    image_.widen(frame);
    const float* weights = is_pool() ? nullptr : repeated_weights(frame);
    frame.for_each(tasks_.count(), [&](int64_t task, Workspace& workspace) {
      // Several rows are whole ones, so the pixels are adjacent.
      const MatrixBlock part = tasks_[task];
      const MatrixBlock block{part.row * image_->output[2] + part.column, part.rows * part.columns,
                              0, channels_};
      Rows<float> results = epilogue_.place(frame, workspace, block);
      if (results.stride != channels_)
        results = {workspace.sums.get(block.rows * channels_), channels_};
      const Segment segment = segment_of(part, workspace);
      if (is_pool()) pool_rows(frame, segment, part.row, results.data);
      for (int64_t r = 0; !is_pool() && r < part.rows; ++r)
        convolve_row(frame, segment, part.row + r, weights, results[r * part.columns]);
      epilogue_.complete(frame, workspace, block, results);
    });
  }

 private:
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();

  /// The part of each row that a task takes, and its scratch memory.
  struct Segment {
    int64_t outputs;
    int64_t first_inside;  ///< The first pixel of the input that it reads.
    int64_t inside;        ///< How many it reads.
    int64_t padding_before;
    int64_t phase_pixels;  ///< Of one row.
    int64_t rows;          ///< That are padded at once, and then taken for one long row.
    float* padded;
    Rows<float> lines;     ///< Each has its pixels sorted by their remainder of the stride.
    int64_t* tap_offsets;  ///< Within a line.
    int64_t* offsets;
  };

  bool is_pool() const { return setup_.step.core.is<ir::Pool>(); }
  int64_t window_rows() const { return image_->size[0] * image_->size[1]; }

  static void fill(float* target, int64_t count, float number) {
    simd::array_routines().subsample(sizeof number, &number, 0, target, count);
  }

  const float* repeated_weights(const Frame& frame) const {
    const float* given = depthwise_weights(setup_, frame, packed_);
    float* repeated = frame.shared.partial.get(image_->taps() * lanes_);
    for (int64_t tap = 0; tap < image_->taps(); ++tap) {
      for (int64_t lane = 0; lane < lanes_; ++lane)
        repeated[tap * lanes_ + lane] = given[tap * channels_ + lane % channels_];
    }
    return repeated;
  }

  Segment segment_of(const MatrixBlock& part, Workspace& workspace) const {
    const int64_t stride = image_->strides[2], span = span_of(*image_, part.columns);
    const int64_t start = part.column * stride - image_->pads[2];
    const int64_t first = std::clamp<int64_t>(start, 0, image_->input[2]);
    const int64_t end = std::clamp<int64_t>(start + span, first, image_->input[2]);
    const int64_t phase_pixels = ceil_div(span, stride), rows = is_pool() ? part.rows : 1;
    const int64_t line = rows * phase_pixels * stride * channels_;
    float* room = workspace.left.get(line * (1 + (is_pool() ? 1 : window_rows())));
    auto* offsets = workspace.right.get<int64_t>(image_->size[2] + image_->taps());
    for (int64_t tap = 0; tap < image_->size[2]; ++tap) {
      const int64_t at = tap * image_->dilations[2];
      offsets[tap] = (at % stride * rows * phase_pixels + at / stride) * channels_;
    }
    fill(room, line, padding_);
    return {.outputs = part.columns,
            .first_inside = first,
            .inside = end - first,
            .padding_before = end > first ? first - start : 0,
            .phase_pixels = phase_pixels,
            .rows = rows,
            .padded = room,
            .lines = {room + line, line},
            .tap_offsets = offsets,
            .offsets = offsets + image_->size[2]};
  }

  /// Makes a line of the padded pixels.
  void sort_by_phase(const Segment& segment, float* line) const {
    const int64_t stride = image_->strides[2], pixels = segment.rows * segment.phase_pixels;
    const Matrix padded = as_matrix(segment.padded, DType::f32, stride * channels_);
    if (stride == 1) return copy_block(padded, line, 0, 1, pixels * channels_);
    if (channels_ == 1) return copy_block(padded.transposed(), line, pixels, stride, pixels);
    for (int64_t phase = 0; phase < stride; ++phase) {
      copy_block(padded.from(0, phase * channels_), line + phase * pixels * channels_, channels_,
                 pixels, channels_);
    }
  }

  /// How many rows of the output from `row` on lie in one plane with their windows' whole height.
  int64_t whole_rows_from(int64_t row) const {
    const ir::WindowGeometry& g = *image_;
    const int64_t y = row % g.output[1], top = y * g.strides[1] - g.pads[1];
    const int64_t room = g.input[1] - 1 - (top + (g.size[1] - 1) * g.dilations[1]);
    return top < 0 || room < 0 ? 0 : std::min(room / g.strides[1] + 1, g.output[1] - y);
  }

  void pool_rows(const Frame& frame, const Segment& segment, int64_t first, float* target) const {
    const int64_t stride = image_->strides[2], pitch = segment.phase_pixels * channels_;
    for (int64_t r = 0, rows = 0; r < segment.rows; r += rows) {
      rows = std::clamp<int64_t>(whole_rows_from(first + r), 1, segment.rows - r);
      size_t lines = 0;
      for (int64_t i = 0; i < window_rows(); ++i) {
        const int64_t source = image_.source_row(first + r, i);
        if (source >= 0) segment.offsets[lines++] = (source + segment.first_inside) * channels_;
      }
      slide_({.source = image_.pixels(frame).data,
              .offsets = {segment.offsets, lines},
              .weights = nullptr,
              .step = lanes_,
              .count = segment.inside * channels_,
              .result = segment.padded + r * stride * pitch + segment.padding_before * channels_,
              .rows = rows,
              .source_stride = image_->strides[1] * image_->input[2] * channels_,
              .result_stride = stride * pitch});
    }
    if (stride > 1) sort_by_phase(segment, segment.lines[0]);
    slide_({.source = stride > 1 ? segment.lines[0] : segment.padded,
            .offsets = {segment.tap_offsets, segment.offsets},
            .weights = nullptr,
            .step = lanes_,
            .count = segment.outputs * channels_,
            .result = target,
            .rows = segment.rows,
            .source_stride = pitch,
            .result_stride = segment.outputs * channels_});
  }

  void convolve_row(const Frame& frame, const Segment& segment, int64_t row, const float* weights,
                    float* target) const {
    const Rows<const float> pixels = image_.pixels(frame);
    const int64_t size = image_->size[2];
    bool reads_in_place = image_->strides[2] == 1 && segment.inside == segment.phase_pixels;
    for (int64_t i = 0; i < window_rows(); ++i)
      reads_in_place = reads_in_place && image_.source_row(row, i) >= 0;
    for (int64_t i = 0; i < window_rows(); ++i) {
      const int64_t source = image_.source_row(row, i);
      const int64_t start =
          reads_in_place ? (source + segment.first_inside) * channels_ : i * segment.lines.stride;
      for (int64_t tap = 0; tap < size; ++tap)
        segment.offsets[i * size + tap] = start + segment.tap_offsets[tap];
      if (reads_in_place) continue;
      if (source < 0) {
        std::fill_n(segment.lines[i], segment.lines.stride, 0);
        continue;
      }
      std::copy_n(pixels[source + segment.first_inside], segment.inside * channels_,
                  segment.padded + segment.padding_before * channels_);
      sort_by_phase(segment, segment.lines[i]);
    }
    slide_({reads_in_place ? pixels.data : segment.lines.data,
            {segment.offsets, segment.offsets + image_->taps()},
            weights,
            lanes_ - lanes_ % channels_,
            segment.outputs * channels_,
            target});
  }

  Setup setup_;
  Image image_;
  Epilogue epilogue_;
  int64_t channels_;
  int64_t lanes_;
  void (*slide_)(const simd::FlatWindow&);
  float padding_ = 0;
  std::optional<Tensor> packed_;
  TaskGrid tasks_;
};

}  // namespace

std::unique_ptr<Kernel> make_flat_window(const Setup& setup, const ir::Window& window) {
  constexpr int64_t kFewestTapsToSeparate = 16, kMostPadding = 1024;
  const Image image(setup, window);
  const int64_t channels = image->output_channels;
  const bool separates = setup.step.core.is<ir::Pool>() && image->strides[2] == 1 &&
                         image->taps() >= kFewestTapsToSeparate;
  const bool is_mostly_padding =
      span_of(*image, image->output[2]) + image->strides[2] > 3 * image->input[2] + kMostPadding;
  if (!image.is_dense() || is_mostly_padding || (channels >= simd::routines().lanes && !separates))
    return nullptr;
  return std::make_unique<FlatWindowKernel>(setup, window);
}

}  // namespace headrace::cpu
