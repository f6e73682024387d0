#include "vulkan/jit/pipelines.h"

#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "vulkan/jit/shader_compiler.h"

namespace headrace::vulkan {
namespace {

/// A kernel's code as it is kept: the length of its SPIR-V, that, and the driver's pipeline cache.
struct Code {
  std::vector<uint32_t> spirv;
  std::string_view pipeline_cache;

  static std::string write(const std::string& spirv) {
    const uint64_t length = spirv.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof length) + spirv;
  }

  explicit Code(std::string_view bytes) {
    uint64_t length = 0;
    expect(bytes.size() >= sizeof length, "a kernel's code");
    std::memcpy(&length, bytes.data(), sizeof length);
    bytes.remove_prefix(sizeof length);
    expect(length <= bytes.size(), "a kernel's code");
    spirv.resize(length / sizeof(uint32_t));
    std::memcpy(spirv.data(), bytes.data(), std::span(spirv).size_bytes());
    pipeline_cache = bytes.substr(length);
  }
};

class PipelineCompiler final : public gpu::KernelCompiler {
 public:
  explicit PipelineCompiler(const LogicalDevice& device) : device_(device) {}

  Key key_for(const gpu::Recipe& recipe) const override {
    return key_of(key_of_shader(recipe), device_.physical().driver_key);
  }

  // Both compilers make static objects as they first run.
  void start() const override {
    const DriverScope scope;
    [[maybe_unused]] static const bool has_started = [&] {
      gpu::Recipe nothing;
      nothing.name = "nothing";
      nothing.source = "#version 460\nlayout(local_size_x = 64) in;\nvoid main() {}\n";
      nothing.threads = 64;
      load(nothing, compile(nothing));
      close_gate_before_newest_statics();
      return true;
    }();
  }

  // The driver's part is done here too, so that it is done in the background and only once.
  std::string compile(const gpu::Recipe& recipe) const override {
    std::string code = Code::write(compile_shader(recipe));
    if (device_.physical().features.is_software) return code;  // It would cache nothing.
    const DriverScope scope;
    const Owned<VkPipelineCache> cache = make_cache({});
    make_pipeline(recipe, Code(code).spirv, cache.get());
    return code + contents_of(cache.get());
  }

  gpu::CodeHandle load(const gpu::Recipe& recipe, const std::string& bytes) const override {
    const DriverScope scope;
    const Code code(bytes);
    return make_pipeline(recipe, code.spirv, make_cache(code.pipeline_cache).get());
  }

 private:
  Owned<VkPipelineCache> make_cache(std::string_view contents) const {
    const VkPipelineCacheCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                         .initialDataSize = contents.size(),
                                         .pInitialData = contents.data()};
    return device_.make(api().vkCreatePipelineCache, api().vkDestroyPipelineCache, info,
                        "load a kernel");
  }

  std::string contents_of(VkPipelineCache cache) const {
    size_t bytes = 0;
    check(api().vkGetPipelineCacheData(device_.handle(), cache, &bytes, nullptr), "keep a kernel");
    std::string contents(bytes, '\0');
    check(api().vkGetPipelineCacheData(device_.handle(), cache, &bytes, contents.data()),
          "keep a kernel");
    contents.resize(bytes);
    return contents;
  }

  Owned<VkPipeline> make_pipeline(const gpu::Recipe& recipe, std::span<const uint32_t> spirv,
                                  VkPipelineCache cache) const {
    const std::string action = text("load the kernel {}", recipe.name);
    const VkShaderModuleCreateInfo source{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                          .codeSize = spirv.size_bytes(),
                                          .pCode = spirv.data()};
    const Owned<VkShaderModule> module =
        device_.make(api().vkCreateShaderModule, api().vkDestroyShaderModule, source, action);
    VkComputePipelineCreateInfo info{
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module.get(),
                  .pName = "main"},
        .layout = device_.pipeline_layout()};

    const PhysicalDevice& physical = device_.physical();
    const int subgroup_size = physical.features.subgroup_size;
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo pinned{
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = static_cast<uint32_t>(subgroup_size)};
    if (physical.pins_subgroups) chain(info.stage, pinned);
    if (physical.fills_subgroups && recipe.threads % subgroup_size == 0)
      info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;

    VkPipeline pipeline = VK_NULL_HANDLE;
    check(api().vkCreateComputePipelines(device_.handle(), cache, 1, &info, nullptr, &pipeline),
          action);
    return device_.own(pipeline, api().vkDestroyPipeline);
  }

  const LogicalDevice& device_;
};

}  // namespace

std::shared_ptr<const gpu::KernelCompiler> make_pipeline_compiler(const LogicalDevice& device) {
  return std::make_shared<PipelineCompiler>(device);
}

}  // namespace headrace::vulkan
