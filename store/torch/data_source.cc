// The conversions of open stores and subsets, which the engine does.

#include "tdstore/convert.h"
#include "tdstore/subset.h"

namespace tdstore {

DataSource::DataSource(const Store& store)
    : DataSource(core::Subset(store.subset({}).engine().store())) {}
DataSource::DataSource(const Subset& subset) : DataSource(subset.engine()) {}

ConvertReport import_data(const Store& source, const Path& dest, const ImportOptions& options) {
  return import_data({DataSource(source)}, dest, options);
}

ConvertReport import_data(const Subset& source, const Path& dest, const ImportOptions& options) {
  return import_data({DataSource(source)}, dest, options);
}

ConvertReport export_data(const Store& source, const Path& dest, const ExportOptions& options) {
  return export_data(source.path(), dest, options);
}

ConvertReport export_data(const Subset& source, const Path& dest, const ExportOptions& options) {
  return core::export_source(source, dest, options);
}

}  // namespace tdstore
