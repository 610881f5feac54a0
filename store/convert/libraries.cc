#include "store/convert/libraries.h"

#include <algorithm>

namespace tdstore::convert {
namespace {

Libraries installed_libraries;

// Each extra has the name of its format.
std::string_view extra_for(std::string_view format) {
  return format == "jsonl" ? "" : format == "mp4" ? "video" : format;
}

}  // namespace

void fail_needs_python(std::string_view work, std::string_view extra) {
  fail<NeedsPython>("{} needs tdstore's Python package; install it with: pip install {}", work,
                    extra.empty() ? "tdstore" : fmt::format("\"tdstore[{}]\"", extra));
}

void set_libraries(Libraries libraries) { installed_libraries = libraries; }

LibraryData read_with_library(std::string_view format, const Path& path) {
  if (installed_libraries.read == nullptr)
    fail_needs_python(fmt::format("reading {}", quote(path.native())), extra_for(format));
  return installed_libraries.read(format, path);
}

void require_library_to_write(std::string_view format) {
  if (installed_libraries.write == nullptr)
    fail_needs_python(fmt::format("writing the format {}", format), extra_for(format));
}

std::unique_ptr<Sink> open_sink(const SinkPlan& plan) {
  require_library_to_write(plan.format);
  return installed_libraries.write(plan);
}

ValueKind kind_of_values(Source& source, size_t leaf, const RowList& rows,
                         std::string_view target) {
  bool has_text = false;
  bool has_null = false;
  bool has_bytes = false;
  bool has_other = false;
  const auto look = [&](const Items& items) {
    for (const std::string& value : items.values) {
      (value.starts_with('"')                                ? has_text
       : value == "null"                                     ? has_null
       : items.has_bytes && value.starts_with(R"({"bytes")") ? has_bytes
                                                             : has_other) = true;
    }
    if (items.has_bytes && (has_text || has_other))
      refuse_key(source.leaves()[leaf].key, target, "it mixes bytes with other values");
  };
  if (source.leaves()[leaf].by_row) {
    source.scan_some([&](size_t other) { return other == leaf; }, rows,
                     [&](Positions /*rows*/, const std::vector<Items>& all) { look(all[leaf]); },
                     {.skips_evicted = true});
  } else {
    look(source.read_leaf(leaf, Shape{0}));
  }
  look({.has_bytes = has_bytes});  // for the values that came after the last bytes
  if (has_bytes) return ValueKind::bytes;
  return has_other ? ValueKind::json : has_null ? ValueKind::text_or_null : ValueKind::text;
}

}  // namespace tdstore::convert
