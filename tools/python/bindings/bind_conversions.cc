// import_data and export_data, and the draft that tdstore.minari builds in.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>

#include "store/convert/destination.h"
#include "store/convert/formats.h"
#include "store/os/waiting.h"
#include "tdstore/convert.h"
#include "tools/python/bindings/keys.h"
#include "tools/python/bindings/module.h"
#include "tools/python/bindings/subset_object.h"

namespace tdstore::python {
namespace {

// Reads a tdstore._move.Request, which must outlive the options.
class ConvertRequest {
 public:
  explicit ConvertRequest(nb::handle request) : request_(request) {}

  template <class Value>
  std::optional<Value> get(const char* name) const {
    return nb::cast<std::optional<Value>>(request_.attr(name));
  }

  template <class Options>
  Options common() const {
    using End = std::optional<int64_t>;
    const auto [start, stop, step] = nb::cast<std::tuple<End, End, int64_t>>(request_.attr("rows"));
    Options options{.keys = to_keys(request_.attr("keys")),
                    .exclude = to_keys(request_.attr("exclude")),
                    .rows = {start, stop, step},
                    .overwrite = *get<bool>("overwrite")};
    if (const nb::handle callback = request_.attr("progress"); !callback.is_none()) {
      options.progress = [callback](int64_t done, int64_t total) {
        with_gil([&] { callback(done, total); });
      };
    }
    return options;
  }

 private:
  nb::handle request_;
};

// Null for a path.
Store* store_of(nb::handle source) {
  if (nb::isinstance<SubsetObject>(source)) return &nb::cast<const SubsetObject&>(source).store();
  return nb::isinstance<Store>(source) ? &nb::cast<Store&>(source) : nullptr;
}

// From a path, a native store or a native subset.
DataSource to_source(nb::handle given) {
  if (nb::isinstance<SubsetObject>(given)) {
    return nb::cast<const SubsetObject&>(given).call(
        [](const core::Subset& subset) { return DataSource(subset); });
  }
  if (!nb::isinstance<Store>(given)) return nb::cast<Path>(given);
  return nb::cast<Store&>(given).call(
      [](const core::Store& store) { return DataSource(core::Subset(store)); });
}

// An import calls `progress` in the middle of a call on its source, so each open store among the
// sources must know that an exit may leave that call for good.
ConvertReport call_with_stores(std::span<Store* const> stores,
                               const std::function<ConvertReport()>& work) {
  if (stores.empty()) return call_engine(work);
  return stores[0]->call_with_callbacks([&](core::Store& /*store*/) {
    ConvertReport report;
    with_gil([&] { report = call_with_stores(stores.subspan(1), work); });
    return report;
  });
}

nb::tuple conversion_result(const ConvertReport& report) {
  nb::list warnings;
  for (const std::string& warning : report.warnings) warnings.append(to_message(warning));
  return nb::make_tuple(report.rows, report.capacity, warnings);
}

}  // namespace

void bind_conversions(nb::module_& module) {
  module.def("import_data", [](nb::handle given_sources, const Path& path, nb::handle given,
                               nb::handle store_options) {
    std::vector<DataSource> sources;
    std::vector<Store*> stores;
    for (const nb::handle source : given_sources) {
      sources.push_back(to_source(source));
      if (Store* store = store_of(source);
          store != nullptr && std::ranges::count(stores, store) == 0)
        stores.push_back(store);
    }
    const ConvertRequest request(given);
    auto options = request.common<ImportOptions>();
    options.store = to_options(store_options);
    options.frames_as_jpeg = *request.get<bool>("frames_as_jpeg");
    for (const nb::handle pair : given.attr("rename")) {
      const Keys keys = to_keys(pair);
      options.rename[keys.at(0)] = keys.at(1);
    }
    return conversion_result(
        call_with_stores(stores, [&] { return import_data(sources, path, options); }));
  });

  module.def("export_data", [](nb::handle given_source, const Path& path, nb::handle given) {
    const DataSource source = to_source(given_source);
    const ConvertRequest request(given);
    auto options = request.common<ExportOptions>();
    if (const auto name = request.get<std::string>("format"))
      options.format = convert::parse_format(*name);
    options.by_episode = *request.get<bool>("by_episode");
    options.capacity = request.get<int64_t>("capacity");
    options.batch_size = request.get<int64_t>("batch_size");
    options.alpha = request.get<double>("alpha");
    options.beta = request.get<double>("beta");
    options.fps = request.get<double>("fps");
    return conversion_result(
        call_engine([&] { return core::export_source(source, path, options); }));
  });

  module.def("build_folder", [](const Path& path, bool is_store, bool overwrite, nb::handle fill) {
    call_engine([&] {
      using Target = convert::Destination::Kind;
      os::before_long_work();
      convert::Destination destination(path, is_store ? Target::store : Target::minari, overwrite);
      with_gil([&] { fill(Path(destination.folder().path())); });
      destination.publish();
    });
  });
}

}  // namespace tdstore::python
