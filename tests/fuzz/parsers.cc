#include "tests/fuzz/parsers.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <sstream>

#include "format/checksum.h"
#include "format/consolidated.h"
#include "format/encoded.h"
#include "format/jpeg.h"
#include "format/manifest.h"
#include "format/meta_json.h"
#include "format/npy.h"
#include "format/safetensors.h"
#include "format/schema_file.h"
#include "format/shape.h"
#include "format/stamp.h"
#include "format/store_files.h"
#include "format/torchrl_checkpoint.h"
#include "format/undo_record.h"
#include "store/convert/condition_text.h"
#include "store/tree/tree_reader.h"

namespace tdstore::testing {
namespace {

using format::Json;

enum Parser : uint8_t {
  kJson,
  kMeta,
  kConsolidated,
  kArchive,
  kStorage,
  kWriter,
  kManifest,
  kSchema,
  kAttrs,
  kValue,
  kSampler,
  kCommit,
  kUndo,
  kKey,
  kNpy,
  kSafetensors,
  kTensorDictMetadata,
  kCondition,
  kStamp,
  kJpeg,
  kParsers
};

void require(bool property, const char* what) {
  if (!property) throw std::logic_error(what);
}

// Random input would never pass a checksum, so each gets a right one.
std::string with_checksum(std::string_view text) {
  Json body = Json::parse(text);
  body.as_object();
  std::erase_if(body.items, [](const Json& member) { return member.name == "checksum"; });
  const uint64_t id = format::checksum(body.dump()) | 1;
  return body.add("checksum", Json::of_string(fmt::format("{:016x}", id))).dump();
}

// Lets a sanitizer see a tensor that lies outside its file.
void touch_tensors(const core::Node& node) {
  if (node.kind == core::Node::Kind::tensor)
    format::checksum(node.data.get(), format::byte_size(node.dtype, node.shape));
  for (const core::Node& child : node.children) touch_tensors(child);
}

bool run_commit(std::string_view text) {
  format::Commit commit;
  if (text.size() < sizeof(commit)) return false;
  std::memcpy(&commit, text.data(), sizeof(commit));
  commit = format::sealed(commit);
  const std::optional<format::Commit> parsed =
      format::parse_commit(std::as_bytes(std::span(&commit, 1)));
  require(!parsed || parsed->window.extent() <= parsed->window.capacity, "the rows leave the ring");
  return parsed.has_value();
}

bool run_stamp(std::string_view text) {
  uint64_t word = 0;
  if (text.size() < sizeof(word)) return false;
  std::memcpy(&word, text.data(), sizeof(word));
  const std::optional<format::Stamp> stamp = format::parse_stamp(word);
  if (!stamp) return false;
  require(stamp->id >= 0 && stamp->id < format::kMaxRows, "a stamp names an impossible row");
  for (int shift = 0; shift < 64; shift += 8) {
    const uint64_t damage = uint64_t{static_cast<uint8_t>(text.back()) | 1U} << shift;
    require(!format::parse_stamp(word ^ damage), "a stamp with a wrong byte passes");
  }
  return true;
}

// Whether a key holds text decides the types of the values, and nothing else.
void run_condition(std::string_view text) {
  const Condition plain = convert::parse_condition(text, [](const Key& /*key*/) { return false; });
  const Condition words = convert::parse_condition(text, [](const Key& /*key*/) { return true; });
  require(plain.key == words.key && plain.comparison == words.comparison &&
              plain.operands.size() == words.operands.size(),
          "a condition is divided in two ways");
  std::string quoted = "key in [";
  for (const Operand& operand : words.operands) {
    quoted += '"';
    for (const char c : std::get<std::string>(operand.value))
      quoted += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
    quoted += "\",";
  }
  const auto value_of = [](const Operand& operand) { return operand.value; };
  std::optional<Condition> again;
  try {
    again = convert::parse_condition(quoted + "]", [](const Key& /*key*/) { return false; });
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the check below reports it
  }
  require(again && std::ranges::equal(again->operands, words.operands, {}, value_of, value_of),
          "a condition's text changes when it is quoted");
}

constexpr core::JpegFrame kFuzzedFrame{90, 20, 24, 3, true};

void run_jpeg(std::span<const std::byte> file) {
  std::vector<std::byte> pixels(kFuzzedFrame.bytes());
  const bool decodes = format::decode_jpeg(file, kFuzzedFrame, pixels.data());
  format::check_jpeg(file, kFuzzedFrame);
  require(decodes, "a write accepts a JPEG file that a read cannot decode");
}

bool run(Parser parser, std::string_view text) {
  switch (parser) {
    case kStamp: return run_stamp(text);
    case kJpeg: run_jpeg(std::as_bytes(std::span(text))); break;
    case kJson: {
      const std::string once = Json::parse(text).dump();
      require(Json::parse(once).dump() == once, "JSON changes on a second round trip");
      break;
    }
    case kMeta: format::parse_meta(text); break;
    case kConsolidated: {
      const auto file = std::make_shared<std::vector<char>>(text.begin(), text.end());
      touch_tensors(format::parse_consolidated({file, reinterpret_cast<std::byte*>(file->data())},
                                               std::ssize(text)));
      break;
    }
    case kArchive: {
      const os::File file(::memfd_create("archive", 0), "archive");
      file.write(0, text.data(), std::ssize(text));
      touch_tensors(core::read_tree(*core::archive_source(file), "", {.with_pickles = true}));
      break;
    }
    case kNpy: format::parse_npy_header(text); break;
    case kSafetensors:
      for (const format::Safetensors::Tensor& tensor : format::parse_safetensors(text).tensors) {
        require(
            !tensor.unknown_type.empty() ||
                tensor.offset + format::byte_size(tensor.dtype, tensor.shape) <= std::ssize(text),
            "a tensor leaves its file");
      }
      break;
    case kTensorDictMetadata:
      return format::parse_tensordict_metadata(text,
                                               [](const std::string& /*name*/) {
                                                 return core::Node{.kind = core::Node::Kind::tensor,
                                                                   .shape = {2, 3}};
                                               })
          .has_value();
    case kStorage: format::parse_storage_metadata(text); break;
    case kWriter: format::parse_writer_metadata(text); break;
    case kManifest: {
      const std::string once = format::write_manifest(format::parse_manifest(with_checksum(text)));
      require(format::write_manifest(format::parse_manifest(once)) == once,
              "a manifest changes on a round trip");
      break;
    }
    case kSchema: {
      uint64_t id = 0;
      const core::Schema schema = format::parse_schema(with_checksum(text), id);
      require(format::parse_schema(format::write_schema(schema).text, id) == schema,
              "a schema changes on a round trip");
      break;
    }
    case kAttrs: format::parse_attrs(with_checksum(text)); break;
    case kValue: {
      const auto bytes = std::make_shared<std::pair<std::string, int64_t>>(text, std::ssize(text));
      const core::Node node =
          format::variable_node({.kind = core::Entry::Kind::value, .rank = 1}, {1},
                                {bytes, reinterpret_cast<std::byte*>(bytes->first.data())},
                                {bytes, reinterpret_cast<std::byte*>(&bytes->second)});
      require(node.kind == core::Node::Kind::unreadable || node.text.starts_with('['),
              "a value is not in a list");
      break;
    }
    case kSampler: format::parse_sampler_metadata(text); break;
    case kCondition: run_condition(text); break;
    case kCommit: return run_commit(text);
    case kUndo: {
      const std::optional<format::UndoIndex> index =
          format::parse_undo_index(std::as_bytes(std::span(text)));
      require(!index || index->index_bytes() == std::ssize(text),
              "an undo index has the wrong size");
      return index.has_value();
    }
    default:
      require(Key::parse(Key::parse(text).to_string()) == Key::parse(text),
              "a key changes on a round trip");
  }
  return true;
}

std::string contents_of(const Path& file) {
  std::ostringstream text;
  text << std::ifstream(file, std::ios::binary).rdbuf();
  return text.str();
}

}  // namespace

bool run_parser(std::string_view input) {
  try {
    return !input.empty() &&
           run(static_cast<Parser>(static_cast<uint8_t>(input[0]) % kParsers), input.substr(1));
  } catch (const Error&) {
    return false;
  }
}

std::vector<std::string> parser_seeds() {
  std::vector<std::string> seeds;
  const auto add = [&](Parser parser, const std::string& text) {
    seeds.push_back(static_cast<char>(parser) + text);
  };
  const auto add_file = [&](Parser parser, const char* name) {
    add(parser, contents_of(Path(FIXTURES) / name));
  };
  add(kJson, R"({"a":[1,-2.5e3,NaN,-Infinity,"\u00e9\\"],"b":{"c":null,"d":true}})");
  for (const char* name : {"nested/meta.json", "ragged_strided/meta.json", "lazy_stack/meta.json",
                           "nontensor_stack/grid/meta.json", "metadata/info/meta.json",
                           "tensorclass_root/meta.json"}) {
    add_file(kMeta, name);
  }
  add_file(kConsolidated, "consolidated/data.bin");
  add_file(kConsolidated, "consolidated_jagged_lazy/data.bin");
  add_file(kArchive, "archive_stored/data.tdz");
  add_file(kStorage, "rb_pytree/storage/storage_metadata.json");
  add_file(kWriter, "rb_wrapped/writer/metadata.json");
  add(kManifest, format::write_manifest(
                     {.dtypes = {{{"a", "b"}, DType::int8}},
                      .exclude = {"c"},
                      .end_keys = Keys{"d"},
                      .encodings = {{"r"}, {{"o"}, {"p", "q"}}, {{"o", 4}}, {"o"}, {{"i", 90}}}}));
  format::Manifest with_features{.revision = 1};
  for (size_t i = 0; i < format::kFeatureNames.size(); ++i)
    with_features.features.add(static_cast<format::Feature>(i));
  with_features.late_tables = {{{.is_group = true}, {"reward", 0, false, DType::float32}}};
  with_features.consumers = {{"train", 1, true}};
  with_features.rate_limit = {0.5, 10, 2.5};
  with_features.scratch = {"latent"};
  add(kManifest, format::write_manifest(with_features));
  const uint64_t stamp = format::stamp_word({12, true});
  add(kStamp, {reinterpret_cast<const char*>(&stamp), sizeof(stamp)});
  std::vector<std::byte> pixels(kFuzzedFrame.bytes());
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = static_cast<std::byte>(i * i);
  const std::vector<std::byte> file = format::encode_jpeg(pixels.data(), kFuzzedFrame);
  add(kJpeg, {reinterpret_cast<const char*>(file.data()), file.size()});
  add(kValue, R"(j{"a":[1,"b"]})");
  add_file(kSampler, "rb_prioritized/sampler/sampler_metadata.json");
  add(kSchema,
      format::write_schema(
          {{.is_group = true},
           {"next", 0, true},
           {"obs", 1, false, DType::float16, {17}},
           {"pixels", 0, false, DType::uint8, {4, 9}, core::Entry::Kind::dense, 0, 4, true, true},
           {.name = "image", .shape = {2, 3, 20, 24}, .jpeg = kFuzzedFrame},
           {"tokens", 0, false, DType::int64, {}, core::Entry::Kind::ragged, 2}})
          .text);
  add(kAttrs, format::write_attrs({{"step", "[3]"}}));
  const format::Commit commit{.window = {8, 0, 4, 12}};
  add(kCommit, {reinterpret_cast<const char*>(&commit), sizeof(commit)});
  const format::Commit second{.magic = format::kCommitMagicWithFeatures, .window = {8, 0, 4, 12}};
  add(kCommit, {reinterpret_cast<const char*>(&second), sizeof(second)});
  const format::UndoIndex index{{4, 7}, {{1, 8}, {0, 4}}};
  std::string record(index.record_bytes(), '\0');
  format::seal_undo_record(std::as_writable_bytes(std::span(record)), index, commit, 0);
  add(kUndo, record.substr(0, index.index_bytes()));
  add(kKey, "next/a\\/b");
  for (const char* condition :
       {"next/reward >= -1.5e-3", "done=True", "'odd key' != \"a \\\"b\\\"\"", "id in 1_000, nan",
        "task not in [pick, 'the cup', 18446744073709551615]"})
    add(kCondition, condition);
  add(kNpy, *format::write_npy_header(DType::float32, {4, 3}));
  std::vector<format::Safetensors::Tensor> tensors{{"a", DType::int16, {2}},
                                                   {"b", DType::uint8, {3}}};
  add(kSafetensors, format::write_safetensors_header(tensors) + "1234567");
  add(kTensorDictMetadata,
      R"({"version":1,"root":{"batch_size":[2],"names":["t"],"keys":{"a":{"non_tensor":[1]},)"
      R"("b":{"td":{"batch_size":[2,3],"names":null,"keys":{"c":{"tensor":"b.c"}}}}}}})");
  return seeds;
}

}  // namespace tdstore::testing
