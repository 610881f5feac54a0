// info and ls.

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <map>
#include <set>

#include "format/shape.h"
#include "store/os/directory.h"
#include "tools/cli/commands.h"
#include "tools/cli/consumers.h"
#include "tools/cli/output.h"

namespace tdstore::cli {
namespace {

using convert::for_each_entry;
using core::Node;
using Kind = Node::Kind;

std::string kind_of(const Node& leaf) {
  if (leaf.is_pickled) return "pickle";
  switch (leaf.kind) {
    case Kind::tensor: return "tensor";
    case Kind::ragged:
    case Kind::jagged: return "ragged";
    case Kind::value:
    case Kind::value_stack: return "non-tensor";
    case Kind::unreadable: return "unreadable";
    default: return "empty";
  }
}

bool has_elements(const Node& leaf) {
  return leaf.kind == Kind::tensor || leaf.kind == Kind::ragged || leaf.kind == Kind::jagged;
}

// What each key's rows come to when read, and what they take in a store that encodes them.
class Sizes {
 public:
  Sizes(const std::string& path, const core::Description& found) {
    if (!found.store) return;
    const core::Store store = core::Store::open(path);
    const std::shared_ptr<const core::Schema> schema = store.schema_with_late_keys();
    if (!schema || std::ranges::none_of(*schema, &core::Entry::is_encoded)) return;
    std::set<Key> keys;
    for (size_t i = 0; i < schema->size(); ++i) {
      const core::Entry& entry = (*schema)[i];
      if (entry.is_encoded()) keys.insert(core::key_of(*schema, i));
      if (entry.jpeg) qualities_[core::key_of(*schema, i)] = entry.jpeg->quality;
    }
    for (const Usage& usage : store.usage()) {
      if (keys.contains(usage.key)) encoded_.emplace(usage.key, usage);
    }
  }

  const std::map<Key, Usage>& encoded() const { return encoded_; }

  std::optional<int64_t> jpeg_quality(const Key& key) const {
    const auto found = qualities_.find(key);
    return found == qualities_.end() ? std::nullopt : std::optional(found->second);
  }

  Usage of(const Key& key, const Node& leaf) const {
    if (const auto known = encoded_.find(key); known != encoded_.end()) return known->second;
    const Node& values = leaf.children.empty() ? leaf : leaf.children.front();
    const int64_t bytes = has_elements(leaf) ? format::byte_size(leaf.dtype, values.shape) : 0;
    return {key, bytes, bytes};
  }

 private:
  std::map<Key, Usage> encoded_;
  std::map<Key, int64_t> qualities_;
};

std::string usage_text(int64_t bytes, bool is_estimate) {
  return (is_estimate ? "~" : "") + size_text(static_cast<double>(bytes));
}

Shape shape_of(const Node& leaf) {
  return leaf.kind == Kind::jagged ? Shape{leaf.children.at(1).shape.at(0) - 1} : leaf.shape;
}

Json keys_json(const Node& root, const Sizes& sizes) {
  Json keys = Json::array();
  for_each_entry(root, [&](const Key& key, const Node& leaf) {
    const Usage usage = sizes.of(key, leaf);
    Json& entry = keys.items.emplace_back(
        Json::object()
            .add("key", json_text(key.to_string()))
            .add("kind", Json::of_string(kind_of(leaf)))
            .add("dtype", has_elements(leaf) ? Json::of_string(dtype_name(leaf.dtype)) : Json())
            .add("shape", Json::of_shape(shape_of(leaf)))
            .add("bytes", Json::of_int(usage.logical_bytes))
            .add("stored_bytes", Json::of_int(usage.stored_bytes))
            .add("is_estimate", Json::of_bool(usage.is_estimate)));
    if (const auto quality = sizes.jpeg_quality(key))
      entry.add("jpeg_quality", Json::of_int(*quality));
  });
  return keys;
}

core::Description describe(const Arguments& arguments) {
  core::Description found = convert::describe(arguments.path);
  print_warnings(found.warnings);
  return found;
}

// Files may come and go meanwhile.
int64_t disk_bytes_under(const os::Directory& folder) {
  int64_t bytes = 0;
  for (const std::string& name : folder.list()) {
    const os::Status status = folder.status(name, false).value_or(os::Status());
    const os::Directory inner = status.is_directory ? folder.find_directory(name) : os::Directory();
    bytes += inner ? disk_bytes_under(inner) : status.disk_bytes;
  }
  return bytes;
}

std::optional<int64_t> disk_bytes(const Path& path) {
  try {
    const os::Directory folder = os::Directory::find(path);
    return folder ? disk_bytes_under(folder) : os::status(path).value_or(os::Status()).disk_bytes;
  } catch (const IoError&) {  // such as a lost+found that only root may read
    return std::nullopt;
  }
}

struct EpisodeCounts {
  int64_t all = 0;
  int64_t complete = 0;
};

std::optional<EpisodeCounts> count_episodes(const std::string& path,
                                            const core::Description& found) {
  // Only a store keeps a list. Anywhere else, finding them takes a pass over the rows.
  constexpr int64_t kMostRowsScanned = 5'000'000;
  if (!found.rows || (!found.store && *found.rows > kMostRowsScanned)) return std::nullopt;
  try {
    const convert::Episodes episodes(path);
    if (!episodes.exist()) return std::nullopt;
    EpisodeCounts counts;
    for (const Episode& episode : episodes.all()) {
      ++counts.all;
      counts.complete += episode.complete ? 1 : 0;
    }
    return counts;
  } catch (const Error& error) {
    print_warnings({fmt::format("the episodes cannot be counted: {}", error.what())});
  }
  return std::nullopt;
}

Cell state_of(const core::StoreState& store) {
  if (store.has_writers) return "open for writing";
  return store.is_clean ? Cell("closed cleanly")
                        : Cell("not closed by its last writer", Colour::warning);
}

int64_t unflushed_rows(const core::StoreState& store) {
  return store.ids.stop - std::clamp(store.flushed_ids_stop, store.ids.start, store.ids.stop);
}

std::tm utc(std::chrono::system_clock::time_point time) {
  return fmt::gmtime(std::chrono::system_clock::to_time_t(time));
}

std::string flush_text(std::chrono::system_clock::time_point time) {
  const double seconds = std::max(Seconds(std::chrono::system_clock::now() - time).count(), 0.0);
  const std::string age = seconds < 120      ? fmt::format("{:.0f} s", seconds)
                          : seconds < 7200   ? fmt::format("{:.0f} min", seconds / 60)
                          : seconds < 172800 ? fmt::format("{:.0f} h", seconds / 3600)
                                             : fmt::format("{:.0f} days", seconds / 86400);
  return fmt::format("{:%F %T} UTC, {} ago", utc(time), age);
}

std::string processes_text(const std::vector<core::AttachedProcess>& processes) {
  constexpr size_t kMostListed = 8;
  std::string text;
  for (const bool writable : {true, false}) {
    std::vector<int> pids;
    for (const core::AttachedProcess& process : processes) {
      if (process.writable == writable) pids.push_back(process.pid);
    }
    if (pids.empty()) continue;
    text += fmt::format("{}{} (pid {}{})", text.empty() ? "" : ", ",
                        counted(std::ssize(pids), writable ? "writer" : "reader"),
                        fmt::join(std::span(pids).first(std::min(pids.size(), kMostListed)), ", "),
                        pids.size() > kMostListed ? ", ..." : "");
  }
  return text.empty() ? "none" : text;
}

Json rate_limit_json(const RateLimit& limit) {
  return Json::object()
      .add("samples_per_insert", json_real(limit.samples_per_insert))
      .add("min_size", Json::of_int(limit.min_size))
      .add("error_buffer", json_real(limit.error_buffer));
}

void add_store_state(const core::StoreState& store, Json& json) {
  Json processes = Json::array();
  for (const core::AttachedProcess& process : store.processes) {
    processes.items.push_back(Json::object()
                                  .add("pid", Json::of_int(process.pid))
                                  .add("writable", Json::of_bool(process.writable)));
  }
  Json features = Json::array();
  for (const std::string& name : store.features) features.items.push_back(Json::of_string(name));
  json.add("format_version", Json::of_int(store.format_version))
      .add("features", std::move(features))
      .add("ids", json_ids(store.ids))
      .add("generation", Json::of_int(store.generation))
      .add("last_flush", Json::of_string(fmt::format("{:%FT%T}Z", utc(store.last_flush))))
      .add("unflushed_rows", Json::of_int(unflushed_rows(store)))
      .add("processes", std::move(processes))
      .add("has_writers", Json::of_bool(store.has_writers))
      .add("clean", Json::of_bool(store.is_clean))
      .add("finished", Json::of_bool(store.is_finished))
      .add("consumers", consumers_json(store.consumers))
      .add("rate_limit", store.rate_limit ? rate_limit_json(*store.rate_limit) : Json());
}

// One line for each child, under the lines that lead down to `group`.
void add_branches(const Node& group, const Key& prefix, const std::string& stems,
                  const Sizes& sizes, Table& table) {
  const bool is_root = prefix.names.empty();
  for (size_t i = 0; i < group.children.size(); ++i) {
    const Node& child = group.children[i];
    const bool is_last = i + 1 == group.children.size();
    const Key key = prefix.child(group.kind == Kind::stack ? std::to_string(i) : child.name);
    const std::string name = stems +
                             (is_root   ? ""
                              : is_last ? "└─ "
                                        : "├─ ") +
                             Key(key.names.back()).to_string();
    if (child.kind == Kind::dict || child.kind == Kind::stack) {
      table.add({name + "/",
                 {child.kind == Kind::stack ? "lazy stack" : "", Colour::faint},
                 {shape_text(child.shape), Colour::faint}});
      add_branches(child, key, stems + (is_root ? "" : is_last ? "   " : "│  "), sizes, table);
    } else {
      const Usage usage = sizes.of(key, child);
      const bool is_encoded = sizes.encoded().contains(key);
      table.add(
          {name, has_elements(child) ? convert::leaf_of({}, child).type_name() : kind_of(child),
           shape_text(shape_of(child)),
           has_elements(child) || is_encoded ? usage_text(usage.logical_bytes, usage.is_estimate)
                                             : "",
           is_encoded ? usage_text(usage.stored_bytes, usage.is_estimate) : ""});
    }
  }
}

}  // namespace

int info(const Arguments& arguments) {
  const core::Description found = describe(arguments);
  const std::optional<int64_t> on_disk = disk_bytes(arguments.path);
  const std::optional<EpisodeCounts> episodes = count_episodes(arguments.path, found);
  const int64_t hidden = found.store && !found.store->features.empty()
                             ? std::ssize(core::Store::open(arguments.path).hidden_ids())
                             : 0;
  int64_t keys = 0;
  const Sizes sizes(arguments.path, found);
  Usage total;
  for_each_entry(found.root, [&](const Key& key, const Node& leaf) {
    ++keys;
    const Usage usage = sizes.of(key, leaf);
    total.logical_bytes += usage.logical_bytes;
    total.stored_bytes += usage.stored_bytes;
    total.is_estimate |= usage.is_estimate;
  });
  if (arguments.json) {
    Json json = Json::object();
    json.add("path", json_text(arguments.path))
        .add("kind", Json::of_string(found.kind))
        .add("rows", json_count(found.rows))
        .add("hidden_rows", Json::of_int(hidden))
        .add("capacity", json_count(found.capacity))
        .add("episodes", episodes ? Json::of_int(episodes->all) : Json())
        .add("complete_episodes", episodes ? Json::of_int(episodes->complete) : Json())
        .add("batch_size", Json::of_shape(found.root.shape))
        .add("bytes", Json::of_int(total.logical_bytes))
        .add("stored_bytes", Json::of_int(total.stored_bytes))
        .add("disk_bytes", json_count(on_disk));
    if (found.store) add_store_state(*found.store, json);
    print_json(json.add("keys", keys_json(found.root, sizes)));
    return kFine;
  }
  Table table;
  const auto add = [&](const char* name, Cell value) {
    table.add({{name, Colour::heading}, std::move(value)});
  };
  add("path", arguments.path);
  add("kind", found.store ? fmt::format("store, format version {}", found.store->format_version)
                          : found.kind);
  if (found.store && !found.store->features.empty())
    add("features", fmt::format("{}", fmt::join(found.store->features, ", ")));
  if (found.rows) add("rows", std::to_string(*found.rows));
  if (hidden > 0) add("hidden", counted(hidden, "row"));
  if (found.capacity || found.store)
    add("capacity", found.capacity ? std::to_string(*found.capacity) : "grows");
  if (episodes)
    add("episodes", fmt::format("{}, of which {} complete", episodes->all, episodes->complete));
  if (found.root.shape.size() != 1) add("batch size", shape_text(found.root.shape));
  add("keys", std::to_string(keys));
  const auto stored_as = [](const Usage& usage) {
    return fmt::format("{}, stored as {}", usage_text(usage.logical_bytes, usage.is_estimate),
                       usage_text(usage.stored_bytes, usage.is_estimate));
  };
  add("data", sizes.encoded().empty() ? usage_text(total.logical_bytes, false) : stored_as(total));
  for (const auto& [key, usage] : sizes.encoded()) {
    const std::optional<int64_t> quality = sizes.jpeg_quality(key);
    table.add({"  " + key.to_string(),
               stored_as(usage) + (quality ? fmt::format(" (JPEG of quality {})", *quality) : "")});
  }
  if (on_disk) add("on disk", size_text(static_cast<double>(*on_disk)));
  if (const auto& store = found.store) {
    add("ids", ids_text(store->ids));
    add("last flush", flush_text(store->last_flush));
    add("unflushed", counted(unflushed_rows(*store), "row"));
    add("attached", processes_text(store->processes));
    add("state", state_of(*store));
    if (store->is_finished) add("finished", "yes, so it takes no more rows");
    if (const std::optional<RateLimit>& limit = store->rate_limit) {
      add("rate limit",
          fmt::format("{:g} samples per insert, min_size {}, error_buffer {:g}",
                      limit->samples_per_insert, limit->min_size, limit->error_buffer));
    }
    if (!store->consumers.empty()) add("consumers", std::to_string(store->consumers.size()));
    for (const ConsumerStatus& name : store->consumers)
      table.add({"  " + name.name, consumer_text(name)});
  }
  table.print();
  return kFine;
}

int ls(const Arguments& arguments) {
  const core::Description found = describe(arguments);
  const Sizes sizes(arguments.path, found);
  if (arguments.json) {
    print_json(Json::object().add("keys", keys_json(found.root, sizes)));
    return kFine;
  }
  Table table({"KEY", "TYPE", "SHAPE", ">SIZE", sizes.encoded().empty() ? "" : ">STORED"});
  add_branches(found.root, {}, "", sizes, table);
  table.print();
  return kFine;
}

}  // namespace tdstore::cli
