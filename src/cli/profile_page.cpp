#include "profile_page.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "html.h"

namespace headrace::cli {
namespace {

using Step = Profile::Step;

constexpr const char* kStyle =
#include "profile_page.css.inc"
    ;

/// A loop can make millions, which no browser would draw.
constexpr size_t kMostSteps = 5000;

/// Three digits, in the unit that suits.
std::string scaled(double amount, std::initializer_list<const char*> units) {
  const auto* unit = units.begin();
  for (; amount >= 999.5 && unit + 1 != units.end(); ++unit) amount /= 1000;
  return fmt::format("{:.{}f} {}", amount, amount >= 99.95 ? 0 : amount >= 9.995 ? 1 : 2, *unit);
}

std::string format_time(double microseconds) { return scaled(microseconds, {"µs", "ms", "s"}); }
std::string format_flops(double rate) { return scaled(rate / 1e9, {"GFLOP/s", "TFLOP/s"}); }
std::string format_traffic(double rate) { return scaled(rate / 1e9, {"GB/s", "TB/s"}); }

/// With spaces, at which a long one may wrap.
std::string operation_of(const Step& step) {
  std::string spaced;
  for (const char letter : step.operation) spaced += letter == '+' ? " + " : std::string{letter};
  return spaced;
}

Html gauge(double share) {
  return html(R"(<span class="gauge"><span style="width:{:.1f}%"></span></span>{:.0f}%)",
              100 * std::min(share, 1.0), 100 * share);
}

double end_of(const Step& step) { return step.start + step.duration; }

/// From the first step to the last. The call's own time also has transfers and the profiler's work.
double span_of(std::span<const Step> steps) {
  if (steps.empty()) return 0;
  return end_of(*std::ranges::max_element(steps, {}, end_of)) -
         std::ranges::min_element(steps, {}, &Step::start)->start;
}

const Profile::Call& median_call(const std::vector<Profile::Call>& calls) {
  std::vector<std::pair<double, const Profile::Call*>> order;
  order.reserve(calls.size());
  for (const Profile::Call& call : calls) order.emplace_back(span_of(call.steps), &call);
  std::ranges::sort(order);
  return *order[order.size() / 2].second;
}

size_t scratch_bytes(std::span<const Step> steps) {
  size_t end = 0;
  for (const Step& step : steps) {
    if (step.scratch) end = std::max(end, step.scratch->offset + step.scratch->bytes);
  }
  return end;
}

/// The costliest primitives have a colour each, and the rest share one.
class Palette {
 public:
  explicit Palette(const std::vector<StepKind>& kinds) {
    std::map<std::string, double> times;
    for (const StepKind& kind : kinds) times[kind.first.primitive] += kind.microseconds;
    for (const auto& [name, time] : times) primitives_.push_back(name);
    std::ranges::stable_sort(primitives_, std::greater<>(),
                             [&](const std::string& name) { return times[name]; });
    if (primitives_.size() <= kOthers) return;
    primitives_.resize(kOthers);
    primitives_.emplace_back("others");
  }

  size_t colour_of(const Step& step) const {
    const auto place = std::ranges::find(primitives_, step.primitive) - primitives_.begin();
    return std::min<size_t>(place, kOthers);
  }

  Html legend() const {
    Html keys;
    for (size_t i = 0; i < primitives_.size(); ++i)
      keys += html(R"(<span class="key c{}">{}</span> )", i, primitives_[i]);
    return keys;
  }

 private:
  static constexpr size_t kOthers = 5;

  std::vector<std::string> primitives_;
};

/// 1, 2 or 5 times a power of ten, such that 4 to 10 ticks fit in `length`.
double major_tick_spacing(double length) {
  const double power_of_ten = std::pow(10, std::floor(std::log10(length)));
  if (length < 2 * power_of_ten) return power_of_ten / 5;
  if (length < 5 * power_of_ten) return power_of_ten / 2;
  return power_of_ten;
}

/// The steps of one call and their memory, along one axis of time.
class Chart {
 public:
  Chart(std::span<const Step> steps, const Palette& palette)
      : steps_(steps),
        palette_(palette),
        origin_(std::ranges::min_element(steps, {}, &Step::start)->start),
        length_(std::max(span_of(steps), 1e-3)) {}

  Html draw() const {
    Html rows = row({}, "axis", ticks());
    for (int lane = 0; lane <= std::ranges::max(steps_, {}, &Step::lane).lane; ++lane)
      rows += row(html("stream {}", lane), "lane", steps_on(lane));
    if (const size_t bytes = scratch_bytes(steps_); bytes > 0) {
      rows += row(
          html("<span>{}</span><span>scratch<br>memory</span><span>0</span>", format_bytes(bytes)),
          "arena", buffers_within(bytes));
    }
    return html(R"(<div class="chart"><div class="sheet">{}</div></div>)", rows);
  }

 private:
  double percent(double time) const { return 100 * time / length_; }

  static Html row(const Html& name, const char* kind, const Html& content) {
    return html(
        R"(<div class="row"><div class="name">{}</div><div class="track {}">{}</div></div>)", name,
        kind, content);
  }

  Html ticks() const {
    const double major = major_tick_spacing(length_);
    const auto [scale, unit] = length_ < 2000 ? std::pair(1, "µs") : std::pair(1000, "ms");
    Html ticks;
    for (int i = 0; i * major / 10 < length_; ++i) {
      const double time = i * major / 10;
      ticks += html(R"(<span class="{}" style="left:{:.4f}%">{:g} {}</span>)",
                    i % 10 == 0 ? "major" : "minor", percent(time), time / scale, unit);
    }
    return ticks;
  }

  /// A link to the step's row in the table of kernels, from its start until `end`.
  Html box(size_t index, double end, const Html& more_style, const std::string& amount,
           const Html& label) const {
    const Step& step = steps_[index];
    return html(
        "<a href=\"#step{}\" class=\"c{}\" style=\"left:{:.4f}%;width:{:.4f}%{}\" "
        "title=\"{} {}, {}\n{}\">{}</a>\n",
        index + 1, palette_.colour_of(step), percent(step.start - origin_),
        percent(end - step.start), more_style, operation_of(step), format_shape(step.shape), amount,
        step.nodes.empty() ? "" : step.nodes.front(), label);
  }

  Html steps_on(int lane) const {
    Html boxes;
    for (size_t i = 0; i < steps_.size(); ++i) {
      const Step& step = steps_[i];
      if (step.lane != lane) continue;
      boxes += box(i, end_of(step), {}, format_time(step.duration),
                   html("<span>{}</span>", operation_of(step)));
    }
    return boxes;
  }

  Html buffers_within(size_t arena) const {
    const auto share = [&](size_t bytes) {
      return 100 * static_cast<double>(bytes) / static_cast<double>(arena);
    };
    Html boxes;
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (!steps_[i].scratch) continue;
      const auto& [offset, bytes, last_step] = *steps_[i].scratch;
      boxes += box(i, end_of(steps_[std::min(last_step, steps_.size() - 1)]),
                   html(";bottom:{:.4f}%;height:{:.4f}%", share(offset), share(bytes)),
                   format_bytes(bytes), {});
    }
    return boxes;
  }

  std::span<const Step> steps_;
  const Palette& palette_;
  double origin_;
  double length_;
};

Html summary(const ProfileFindings& findings, const Profile::Call& call) {
  std::set<std::string_view> nodes;
  for (const Step& step : call.steps) nodes.insert(step.nodes.begin(), step.nodes.end());
  Html inputs;
  for (const std::vector<std::string>& input : findings.inputs)
    inputs += html(" · <bdi>{}</bdi> {} {}", input[1], input[2], input[3]);
  const auto figure = [](const std::string& name, const auto& value) {
    return html("<div><dt>{}</dt><dd>{}</dd></div>", name, value);
  };
  return html("<h1>{}</h1><p>{}{}</p><dl>{}{}{}{}</dl>\n", findings.model, findings.device, inputs,
              figure(fmt::format("Kernel time, median of {} calls", findings.calls.size()),
                     format_time(span_of(call.steps))),
              figure("Kernels run", call.steps.size()), figure("ONNX nodes in them", nodes.size()),
              figure("Scratch memory", format_bytes(scratch_bytes(call.steps))));
}

Html timeline(std::span<const Step> steps, size_t all_steps, const Palette& palette) {
  Html zooms;
  for (const int zoom : {1, 10, 50}) {
    zooms +=
        html(R"(<input type="radio" name="zoom" id="zoom{0}"{1}><label for="zoom{0}">{0}×</label>)",
             zoom, zoom == 1 ? " checked" : "");
  }
  return html(
      R"(<section id="timeline"><h2>Timeline and memory</h2>
<p>{} of the median call. Below each is its result's place in scratch memory, until it is last read.
Point at a box for details, or click it for its ONNX nodes.</p>{}Zoom {}{}</section>
)",
      steps.size() < all_steps ? fmt::format("The first {} kernels", steps.size()) : "The kernels",
      palette.legend(), zooms, Chart(steps, palette).draw());
}

/// Two cells: the ceiling that the steps come nearest to, and how near.
Html against_ceilings(const StepKind& kind, const Ceilings& ceilings) {
  const auto matmul = ceilings.flops_per_second.find(kind.first.product_type.value_or(DType::none));
  const double memory = kind.bytes_per_second() / ceilings.bytes_per_second;
  const double compute =
      matmul == ceilings.flops_per_second.end() ? 0 : kind.flops_per_second() / matmul->second;
  return html("<td>{}</td><td>{}</td>", compute > memory ? "products" : "memory",
              gauge(std::max(compute, memory)));
}

Html costliest(const ProfileFindings& findings, const Palette& palette) {
  Html ceilings = html("memory {}", format_traffic(findings.ceilings.bytes_per_second));
  for (const auto& [dtype, rate] : findings.ceilings.flops_per_second)
    ceilings += html(", {} products {}", to_string(dtype), format_flops(rate));
  const auto calls = static_cast<double>(findings.calls.size());
  const double total = std::max(total_microseconds(findings.kinds), 1e-3);
  Html rows;
  for (const StepKind& kind : std::span(findings.kinds).first(findings.kinds_to_list)) {
    rows += html(R"(<tr class="c{}"><td class="key">{}</td><td>{}</td><td class="number">{:g}</td>
<td class="number">{}</td><td>{}</td><td class="number">{}</td><td class="number">{}</td>{}</tr>
)",
                 palette.colour_of(kind.first), operation_of(kind.first),
                 format_shape(kind.first.shape), kind.count / calls,
                 format_time(kind.microseconds / calls), gauge(kind.microseconds / total),
                 format_flops(kind.flops_per_second()), format_traffic(kind.bytes_per_second()),
                 against_ceilings(kind, findings.ceilings));
  }
  return html(R"(<section id="costliest"><h2>Costliest steps</h2>
<p>Ceilings, measured on this device with one long pass and large matrix products: <b>{}</b>.
A step passes 100% if its data stays in cache, or its method saves operations, as Winograd's does.</p>
<div class="table"><table><tr><th>Operation</th><th>Shape</th><th class="number">Steps</th>
<th class="number">Mean time a call</th><th>Share</th><th class="number">Arithmetic</th>
<th class="number">Traffic</th><th>Nearest ceiling</th><th>Reached</th></tr>{}</table></div></section>
)",
              ceilings, rows);
}

Html kernels(std::span<const Step> steps, const Palette& palette) {
  Html rows;
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    Html nodes;
    for (const std::string& node : step.nodes) nodes += html("<code>{}</code>", node);
    rows +=
        html(R"(<tr id="step{0}" class="c{1}"><td class="number">{0}</td><td class="key">{2}</td>
<td>{3}</td><td class="number">{4}</td><td class="nodes">{5}</td></tr>
)",
             i + 1, palette.colour_of(step), operation_of(step), format_shape(step.shape),
             format_time(step.duration), nodes);
  }
  return html(R"(<section id="kernels"><h2>Kernels and their ONNX nodes</h2>
<p>In running order, each with its chief node first. A node that is in none left nothing to run, or
was replaced by a rewrite, as when sibling products are merged.</p>
<div class="table"><table><tr><th class="number">#</th><th>Operation</th><th>Shape</th>
<th class="number">Time</th><th>Nodes</th></tr>{}</table></div></section>
)",
              rows);
}

}  // namespace

std::string profile_page(const ProfileFindings& findings) {
  const Profile::Call& call = median_call(findings.calls);
  const auto steps = std::span(call.steps).first(std::min(call.steps.size(), kMostSteps));
  const Palette palette(findings.kinds);
  Html body = summary(findings, call);
  if (steps.empty()) {
    body += html("<h2>This model runs no kernels</h2>");
  } else {
    body += timeline(steps, call.steps.size(), palette);
    body += costliest(findings, palette);
    body += kernels(steps, palette);
  }
  return fmt::format(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
{}<style>{}</style></head>
<body>{}</body></html>
)",
                     html("<title>{} · headrace profile</title>", findings.model).markup(), kStyle,
                     body.markup());
}

}  // namespace headrace::cli
