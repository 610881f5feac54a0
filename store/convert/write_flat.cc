// Exporting .npz archives and safetensors files.

#include "format/npy.h"
#include "format/safetensors.h"
#include "format/shape.h"
#include "format/zip_records.h"
#include "store/convert/writers.h"

namespace tdstore::convert {

void write_npz(const Export& job) {
  constexpr std::string_view kTarget = "a .npz archive";
  job.require_dense(kTarget);
  const std::unique_ptr<FileSet> files = archive_files(job.destination);
  for (const Leaf& leaf : job.source.leaves()) {
    const Shape shape = job.shape_of(leaf);
    const std::string name = leaf.key.to_string() + std::string(format::kNpySuffix);
    const std::optional<std::string> header = format::write_npy_header(leaf.dtype, shape);
    if (!header) refuse_key(leaf.key, kTarget, fmt::format("NumPy has no {}", leaf.type_name()));
    if (const std::string_view why = format::zip_name_objection(name); !why.empty())
      refuse_key(leaf.key, kTarget, fmt::format("it {}", why));
    const size_t file =
        files->add(name, std::ssize(*header) + format::byte_size(leaf.dtype, shape));
    files->append(file, header->data(), std::ssize(*header));
  }
  job.scan([&](size_t leaf, Positions /*positions*/, const Items& items) {
    files->append(leaf, items.data.get(), items.bytes);
  });
  files->finish();
}

void write_safetensors(const Export& job) {
  constexpr std::string_view kTarget = "a safetensors file";
  job.require_dense(kTarget);
  std::vector<format::Safetensors::Tensor> tensors;
  for (const Leaf& leaf : job.source.leaves()) {
    tensors.push_back({leaf.key.to_string(), leaf.dtype, job.shape_of(leaf)});
    if (const std::string why = format::safetensors_objection(tensors.back()); !why.empty())
      refuse_key(leaf.key, kTarget, why);
  }
  const std::string header = format::write_safetensors_header(tensors);
  const os::File file = job.destination.create_file();
  file.write(0, header.data(), std::ssize(header));
  job.scan([&](size_t leaf, Positions /*positions*/, const Items& items) {
    file.write(tensors[leaf].offset, items.data.get(), items.bytes);
    tensors[leaf].offset += items.bytes;
  });
}

}  // namespace tdstore::convert
