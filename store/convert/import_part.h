// One source's share of an import.
#pragma once

#include <set>

#include "format/text.h"
#include "store/convert/row_writer.h"
#include "store/convert/source_names.h"

namespace tdstore::convert {

class ImportPart {
 public:
  // What the import needs to know before it writes anything.
  struct Plan {
    int64_t rows = 0;
    int64_t bytes = 0;  // that they will take, where that is known
    std::optional<int64_t> capacity{};
    std::set<Key> keys{};       // by their new names
    std::set<Key> late_keys{};  // among those
    bool has_gaps = false;      // see ChosenRows
    // The options that give a new store this source's episode rule and encodings.
    EpisodeKeys marks{};
    Encodings encodings{};
    bool ignores_flags = false;  // since they are set in the middle of its episodes
    Attrs attrs{};
    double max_priority = 1;
    std::vector<std::string> warnings{};
  };

  // Chooses the keys and the rows, and refuses what a store cannot hold. A merge may have more
  // sources than a process can keep open, so its parts close theirs until they are copied.
  ImportPart(DataSource data, SourceNames names, const ImportOptions& options, bool is_merge);

  const Plan& plan() const { return plan_; }
  std::string name() const { return quote(data_.path().native()); }

  // `store` was created with `options`.
  void copy_to(core::Store& store, RowWriter& writer, const StoreOptions& options,
               const Progress& progress);

  // For a store that got no episodes. Nothing, if the caller left out the keys that mark them.
  std::optional<std::string> warning_of_no_episodes() const;

 private:
  void plan_names(const ImportOptions& options);
  void plan_jpeg(const StoreOptions& given);
  void copy_from_store(core::Store& store, const Source& source, const Progress& progress) const;

  DataSource data_;
  SourceNames names_;
  SourceOptions opening_;
  std::unique_ptr<Source> source_;
  int64_t source_rows_ = 0;
  int64_t first_id_ = 0;
  RowList rows_;
  bool is_reversed_;
  std::optional<EpisodeMarks> marks_;  // none for a store
  std::optional<core::EditedSchema> renamed_;
  Plan plan_;
};

}  // namespace tdstore::convert
