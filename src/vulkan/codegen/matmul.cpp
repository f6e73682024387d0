// Matmuls of every kind, and convolutions as such. Every variant is right for any sizes.
#include <array>

#include "vulkan/codegen/families.h"
#include "vulkan/codegen/formulas.h"
#include "vulkan/codegen/matmul_operands.h"

namespace headrace::vulkan {
namespace {

using namespace gpu;

/// The results that a team of kernels/matmul_teams.glsl takes.
struct TeamTile {
  int rows;
  int columns;
  int threads;

  std::string name() const { return text("{}x{}/team{}", rows, columns, threads); }
  bool operator==(const TeamTile&) const = default;
};

/// The results that a workgroup takes, and the chunks of K that it takes in one step.
struct Tile {
  int rows;
  int columns;
  int chunks;
  int stages;  ///< The steps that are loaded ahead.
  /// Those of one thread, or with cooperative matrices of one subgroup.
  int own_rows;
  int own_columns;
  int k_subgroups = 0;  ///< That share a step. There are none without cooperative matrices.

  bool is_cooperative() const { return k_subgroups > 0; }
  int owners() const {
    return rows / own_rows * (columns / own_columns) * std::max(k_subgroups, 1);
  }
  int shared_chunks() const { return (rows + columns) * (chunks + 1); }

  std::string name() const {
    return text("{}{}x{}", is_cooperative() ? "cooperative" : "plain", rows, columns);
  }
  bool operator==(const Tile&) const = default;
};

// Smallest first. Where there are few tiles, each step waits for memory, so theirs load far ahead.
constexpr auto kPlainTiles = std::to_array<Tile>(
    {{32, 32, 16, 2, 2, 4}, {64, 64, 8, 2, 4, 4}, {128, 32, 4, 1, 4, 4}, {128, 64, 4, 1, 8, 4}});
constexpr auto kCooperativeTiles = std::to_array<Tile>({{32, 32, 16, 3, 32, 32, 4},
                                                        {128, 32, 8, 2, 32, 32, 1},
                                                        {64, 64, 8, 3, 32, 32, 1},
                                                        {128, 128, 8, 1, 64, 64, 1}});

class MatMulGenerator final : public StepGenerator {
 public:
  MatMulGenerator(const ir::Step& step, const GeneratorOptions& options)
      : StepGenerator(step, options),
        operands_(step),
        fragment_(dtype() == DType::f16 && !step.core.is<ir::Distances>()
                      ? fragment_shape(features())
                      : std::nullopt) {}

  Variant default_variant() const override { return tiles().front(); }

  // The largest tile that wastes little and still gives every compute unit work.
  Variant choose_variant(const plan::PlannedStep& planned) const override {
    constexpr int64_t kMostColumnsForTeams = 4, kDeepK = 8192;
    const int64_t most_rows_for_teams = tiles().front().is_cooperative() ? 4 : kMostTeamRows;
    const auto sizes = operands_.sizes(planned);
    const auto blocks = [&](const Tile& tile) {
      return sizes.batches * ceil_div(sizes.rows, tile.rows) *
             ceil_div(sizes.columns, tile.columns);
    };
    Tile chosen = tiles().front();
    const bool leaves_gpu_idle =
        sizes.k >= kDeepK && 8 * blocks(chosen) <= features().compute_units;
    if (sizes.rows <= most_rows_for_teams || sizes.columns <= kMostColumnsForTeams ||
        leaves_gpu_idle)
      return team_tile(sizes);
    for (const Tile& tile : tiles()) {
      const bool wastes_little = sizes.rows > tile.rows / 2 &&
                                 5 * round_up(sizes.columns, int64_t{tile.columns}) <=
                                     6 * round_up(sizes.columns, int64_t{tiles().front().columns});
      // A tile that loads only one step ahead hides its waits behind another's work.
      const double waves = static_cast<double>(blocks(tile)) / features().compute_units;
      if (wastes_little && waves >= (tile.stages == 1 ? 1 : 0.5)) chosen = tile;
    }
    return chosen;
  }

  std::vector<Variant> candidates(const plan::PlannedStep& planned) const override {
    std::vector<Variant> variants(kPlainTiles.begin(), kPlainTiles.end());
    if (fragment_)
      variants.insert(variants.end(), kCooperativeTiles.begin(), kCooperativeTiles.end());
    variants.emplace_back(team_tile(operands_.sizes(planned)));
    return variants;
  }

  bool is_right_for(const Variant& /*variant*/,
                    const plan::PlannedStep& /*planned*/) const override {
    return true;
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    Shader shader = new_shader(wide_index);
    if (const auto team = variant.as<TeamTile>()) return {by_teams(shader, *team)};
    return {by_tiles(shader, fitted(variant.get<Tile>()))};
  }

 private:
  static constexpr int kMostTeamRows = 8, kMostTeamColumns = 4, kFewestThreads = 64;

  /// In software, cooperative matrices are no faster, and take many seconds to compile.
  std::span<const Tile> tiles() const {
    if (fragment_ && !features().is_software) return kCooperativeTiles;
    return kPlainTiles;
  }

  TeamTile team_tile(const MatMulOperands::Sizes<int64_t>& sizes) const {
    constexpr int64_t kRunsEach = 4, kManyTeams = 1024;
    TeamTile tile{.rows = power_of_two_for(sizes.rows, 1, kMostTeamRows),
                  .columns = power_of_two_for(sizes.columns, least_width(step()), kMostTeamColumns),
                  .threads = 1};
    const auto teams = [&] {
      return sizes.batches * ceil_div(sizes.rows, tile.rows) *
             ceil_div(sizes.columns, tile.columns);
    };
    if (teams() < kManyTeams && !operands_.is_block_quantized())
      tile.columns = std::min(tile.columns, 2);
    // Each subgroup of a team leaves its sums in shared memory.
    const int most_threads = subgroup_size(features()) > 1 ? kBlockThreads : kFewestThreads;
    const int64_t runs = ceil_div(sizes.k, operands_.longest_run());
    const int64_t to_fill = std::min(runs, threads_that_fill() / teams());
    tile.threads = power_of_two_for(std::max(ceil_div(runs, kRunsEach), to_fill), 1, most_threads);
    return tile;
  }

  /// With steps no longer than K needs, or than shared memory holds. In software, long ones only
  /// take long to compile.
  Tile fitted(Tile tile) const {
    constexpr int kColumnsThatAlwaysFit = 32;
    if (!features().holds_large_products)
      tile.own_columns = std::min(tile.own_columns, kColumnsThatAlwaysFit);
    const int chunk = chunk_elements(operands_.dtype());
    const int fewest_chunks =
        tile.is_cooperative() ? tile.k_subgroups * fragment_.value().k / chunk : 1;
    const auto is_too_long = [&] {
      return (features().is_software && tile.chunks > 2 * fewest_chunks) ||
             tile.shared_chunks() * kChunkBytes > features().shared_bytes ||
             provably_at_most(operands_.sizes().k, tile.chunks / 2 * int64_t{chunk});
    };
    while (tile.chunks > fewest_chunks && is_too_long()) tile.chunks /= 2;
    while (tile.stages > 1 &&
           provably_at_most(operands_.sizes().k, (tile.stages - 1) * int64_t{tile.chunks} * chunk))
      --tile.stages;
    if (features().is_software) tile.stages = std::min(tile.stages, tile.is_cooperative() ? 2 : 1);
    return tile;
  }

  Dim tile_count(int rows, int columns) const {
    const auto& sizes = operands_.sizes();
    return sizes.batches * ceil_div(sizes.rows, rows) * ceil_div(sizes.columns, columns);
  }

  void define_operands(Shader& shader, int run, int most_width) const {
    operands_.define(shader, features(), run);
    define_epilogue(shader, step(), width_dividing(operands_.sizes().columns, most_width));
  }

  Recipe by_teams(Shader& shader, const TeamTile& tile) const {
    const int threads = std::max(tile.threads, kFewestThreads);
    define_operands(shader, operands_.longest_run(), tile.columns);
    return shader.teams(tile.threads)
        .constant("TEAM_ROWS", tile.rows)
        .constant("TEAM_COLUMNS", tile.columns)
        .finish("matmul_teams.glsl", "matmul_by_teams",
                {ceil_div(tile_count(tile.rows, tile.columns), threads / tile.threads), threads});
  }

  Recipe by_tiles(Shader& shader, const Tile& tile) const {
    const Dim blocks = tile_count(tile.rows, tile.columns);
    define_operands(shader, chunk_elements(operands_.dtype()),
                    tile.is_cooperative() ? full_width(dtype()) : tile.own_columns);
    shader.constant("TILE_ROWS", tile.rows)
        .constant("TILE_COLUMNS", tile.columns)
        .constant("TILE_CHUNKS", tile.chunks)
        .constant("STAGES", tile.stages)
        .constant("OWN_ROWS", tile.own_rows)
        .constant("OWN_COLUMNS", tile.own_columns);
    if (!tile.is_cooperative()) {
      return shader.constant("SHARED_CHUNKS", tile.shared_chunks())
          .finish("matmul_plain.glsl", "plain_matmul", {blocks, tile.owners()});
    }
    const auto chunks_for = [&](int staged_rows) {
      return tile.k_subgroups * tile.rows / tile.own_rows * staged_rows *
             (tile.columns / chunk_elements(DType::f32) + 1);
    };
    int staged_rows = tile.own_rows;
    while (staged_rows > fragment_.value().m && chunks_for(staged_rows) > tile.shared_chunks())
      staged_rows /= 2;
    return shader.fragments(fragment_.value())
        .constant("K_SUBGROUPS", tile.k_subgroups)
        .constant("STAGED_ROWS", staged_rows)
        .constant("SHARED_CHUNKS", std::max(tile.shared_chunks(), chunks_for(staged_rows)))
        .finish("matmul_cooperative.glsl", "cooperative_matmul",
                {blocks, tile.owners() * subgroup_size(features())});
  }

  MatMulOperands operands_;
  std::optional<MatrixShape> fragment_;
};

}  // namespace

std::unique_ptr<Generator> matmul_generator(const ir::Step& step, const GeneratorOptions& options) {
  return std::make_unique<MatMulGenerator>(step, options);
}

}  // namespace headrace::vulkan
