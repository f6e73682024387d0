#include "runtime/program_cache.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <utility>

#include "runtime/devices.h"
#include "runtime/padding.h"

namespace headrace::runtime {
namespace {

/// Each lookup may try them all.
constexpr size_t kMostPrograms = 32;
constexpr size_t kMostFailures = 32;
/// Up to here a Program is compiled for each Form of an import, which knows the most of it.
constexpr int64_t kProgramsBeforeLoosening = 6;

/// A node that sees no more combinations of large constants gets a Program for each.
constexpr size_t kMostChoicesOfWeights = 8;

constexpr size_t kBytesPerFrontier = 1000;
constexpr size_t kBytesPerImport = 200;

/// Adds the imports' symbols to those of the frontier. False if some value does not suit.
bool collect_symbols(std::span<const lower::Import> imports, const lower::Environment& environment,
                     std::vector<int64_t>& symbols) {
  return std::ranges::all_of(imports, [&](const lower::Import& import) {
    return import.collect_symbols(environment, symbols);
  });
}

/// As that, and then completes the symbols.
bool complete_symbols(const lower::Segment& segment, const lower::Environment& environment,
                      std::vector<int64_t>& symbols) {
  if (!collect_symbols(segment.imports, environment, symbols)) return false;
  symbols = segment.symbols->complete(std::move(symbols));
  return true;
}

}  // namespace

ProgramCache::Failure::Failure(CacheBudget& budget, const lower::LoweringError& cause,
                               std::vector<int64_t> given)
    : error(cause),
      symbols(std::move(given)),
      charge(budget, sizeof(Failure) + std::strlen(error.what()) + std::span(symbols).size_bytes() +
                         kBytesPerImport * error.imports.size()) {}

ProgramCache::ProgramCache(Compiler& compiler, lower::Frontier start, std::optional<int> mask_slot)
    : compiler_(compiler),
      start_(std::move(start)),
      mask_slot_(mask_slot),
      charge_(compiler.budget, kBytesPerFrontier + std::span(start_.symbol_bounds).size_bytes()) {
  advice_.is_cut = [&compiler](int place) { return compiler.cuts.contains(place); };
}

std::shared_ptr<CompiledSegment> ProgramCache::find_or_compile(
    std::vector<int64_t>& symbols, const lower::Environment& environment) {
  if (auto found = find(symbols, environment)) return found;
  const std::scoped_lock compiling(compiling_);
  if (auto found = find(symbols, environment)) return found;
  learn_from_miss(symbols, environment);
  std::shared_ptr<CompiledSegment> segment = compile(symbols, environment);
  expect(complete_symbols(segment->lowered(), environment, symbols), "imports that suit a sample");
  ++compiled_;

  std::shared_ptr<CompiledSegment> oldest;
  const std::scoped_lock lock(mutex_);
  segments_.push_front(segment);
  if (segments_.size() > kMostPrograms) {
    oldest = std::move(segments_.back());
    segments_.pop_back();
  }
  return segment;
}

std::shared_ptr<CompiledSegment> ProgramCache::find(std::vector<int64_t>& symbols,
                                                    const lower::Environment& environment) {
  const size_t arrived = symbols.size();
  const std::scoped_lock lock(mutex_);
  charge_.touch();
  for (auto segment = segments_.begin(); segment != segments_.end(); ++segment) {
    const lower::Segment& lowered = (*segment)->lowered();
    if (complete_symbols(lowered, environment, symbols) && lowered.symbols->admit(symbols)) {
      segments_.splice(segments_.begin(), segments_, segment);
      (*segment)->charge().touch();
      return *segment;
    }
    symbols.resize(arrived);
  }
  for (auto failure = failures_.begin(); failure != failures_.end(); ++failure) {
    const bool is_same = collect_symbols(failure->error.imports, environment, symbols) &&
                         symbols == failure->symbols;
    symbols.resize(arrived);
    if (!is_same) continue;
    failures_.splice(failures_.begin(), failures_, failure);
    failure->charge.touch();
    throw ShapeError(failure->error);
  }
  return nullptr;
}

std::shared_ptr<CompiledSegment> ProgramCache::compile(SymbolValues symbols,
                                                       const lower::Environment& environment) {
  const TraceRange range("headrace compile");
  try {
    lower::Segment lowered = compiler_.model.lower(start_, symbols, environment, advice_);
    std::optional<passes::Padding> padding;
    if (mask_slot_) padding = padding_of(start_, *lowered.symbols, *mask_slot_);
    return std::make_shared<CompiledSegment>(compiler_, std::move(lowered), padding);
  } catch (const lower::LoweringError& error) {
    std::vector<int64_t> given(symbols.begin(), symbols.end());
    collect_symbols(error.imports, environment, given);
    const std::scoped_lock lock(mutex_);
    failures_.emplace_front(compiler_.budget, error, std::move(given));
    if (failures_.size() > kMostFailures) failures_.pop_back();
    throw ShapeError(error);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::invalid_argument) throw ShapeError(error);
    throw;
  }
}

// Asks why the latest Program does not serve, once it is plain that new ones keep being needed.
void ProgramCache::learn_from_miss(SymbolValues symbols, const lower::Environment& environment) {
  std::shared_ptr<CompiledSegment> latest;
  if (const std::scoped_lock lock(mutex_); !segments_.empty()) latest = segments_.front();
  if (!latest || compiled_ < kProgramsBeforeLoosening) return;
  const lower::Segment& lowered = latest->lowered();
  for (const lower::Import& import : lowered.imports) {
    if (import.is_mismatched(environment)) advice_.loose[import.id].extents = import.extents;
  }

  const bool thrashes = std::cmp_greater_equal(compiled_, kMostPrograms);
  if (!compiler_.may_cut || !thrashes) return;
  std::vector<int64_t> all(symbols.begin(), symbols.end());
  if (complete_symbols(lowered, environment, all)) {
    cut_at_failed_guards(lowered, all);
  } else {
    separate_failed_imports(lowered, environment);
  }
}

// Loosening helps neither a value of another rank nor, so far, a large constant. Their readers get
// segments of their own. A constant becomes data only where one node sees too many of them.
void ProgramCache::separate_failed_imports(const lower::Segment& segment,
                                           const lower::Environment& environment) {
  std::map<int, std::set<Key>> forms_read = forms_read_by_place();
  for (const lower::Import& import : segment.imports) {
    if (!import.is_mismatched(environment)) continue;
    const lower::Form& form = *environment.find(import.id)->form;
    if (form.holds_large_constant && forms_read[import.place].size() > kMostChoicesOfWeights) {
      advice_.loose[import.id].covers_large_constants = true;
    } else if (form.holds_large_constant || form.value.shape().size() != import.extents.size()) {
      cut_at(import.place);
    }
  }
}

std::map<int, std::set<Key>> ProgramCache::forms_read_by_place() {
  std::map<int, std::set<Key>> combinations;
  const std::scoped_lock lock(mutex_);
  for (const auto& segment : segments_) {
    std::map<int, Key> forms;
    for (const lower::Import& import : segment->lowered().imports)
      forms[import.place] = key_of(forms[import.place], import.form);
    for (const auto& [place, combination] : forms) combinations[place].insert(combination);
  }
  return combinations;
}

void ProgramCache::cut_at_failed_guards(const lower::Segment& segment, SymbolValues symbols) {
  const std::span<const Guard> guards = segment.symbols->guards();
  for (size_t i = 0; i < segment.guard_places.size(); ++i) {
    if (!guards[i].holds(symbols)) cut_at(segment.guard_places[i]);
  }
}

// Before the node, or after it if the segment starts there.
void ProgramCache::cut_at(int place) {
  compiler_.cuts.add(place <= start_.place ? compiler_.model.outline().after(place) : place);
}

void ProgramCache::list_charges(std::vector<std::pair<uint64_t, size_t>>& charges) {
  const auto list = [&](const CacheBudget::Charge& charge) {
    charges.emplace_back(charge.last_call(), charge.bytes());
  };
  const std::scoped_lock lock(mutex_);
  list(charge_);
  for (const Failure& failure : failures_) list(failure.charge);
  for (const auto& segment : segments_) {
    list(segment->charge());
    segment->list_plan_charges(charges);
  }
}

void ProgramCache::evict_before(uint64_t call, Evicted& evicted) {
  const std::scoped_lock lock(mutex_);
  failures_.remove_if([&](const Failure& failure) { return failure.charge.last_call() < call; });
  while (!segments_.empty() && segments_.back()->charge().last_call() < call) {
    evicted.push_back(std::move(segments_.back()));
    segments_.pop_back();
  }
  for (const auto& segment : segments_) segment->evict_plans_before(call, evicted);
}

}  // namespace headrace::runtime
