// The verbs of the command line. Each returns the exit code, and throws on an error.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "store/convert/episodes.h"

namespace tdstore::cli {

inline constexpr int kFine = 0;
inline constexpr int kFoundProblems = 1;
inline constexpr int kFailed = 2;

// As typed. An empty string stands for an option that was not given.
struct Arguments {
  std::string path;
  std::string destination;
  std::vector<std::string> later_paths;  // of an import: more sources, and then its destination
  bool json = false;
  bool force = false;

  std::vector<std::string> keys;
  std::vector<std::string> exclude;
  std::string rows;
  std::string episode;
  std::vector<std::string> where;

  std::vector<std::string> ids;
  std::vector<std::string> episodes;

  bool full = false;
  std::string png;
  std::string video;
  std::string fps;
  bool histograms = false;
  bool per_element = false;
  std::vector<std::string> quantiles;
  std::vector<std::string> channel_axis;

  std::string reward_key;
  std::string sort = "id";
  bool reverse = false;
  bool complete = false;
  bool incomplete = false;
  std::string lengths;
  std::string returns;
  std::string limit;

  std::string interval;
  std::string count;
  std::string port;

  double atol = 0;
  double rtol = 0;

  std::string format;
  std::string capacity;
  std::string batch_size;
  std::string alpha;
  std::string beta;
  bool by_episode = false;
  std::vector<std::string> end_keys;
  std::string episode_key;
  std::vector<std::string> ragged;
  std::vector<std::string> dedup;
  std::vector<std::string> frame_stack;
  std::vector<std::string> compress;
  std::vector<std::string> jpeg;
  bool no_jpeg = false;
  std::vector<std::string> dtypes;
  std::vector<std::string> rename;
};

int info(const Arguments& arguments);
int ls(const Arguments& arguments);
int show(const Arguments& arguments);
int stats(const Arguments& arguments);
int episodes(const Arguments& arguments);
int watch(const Arguments& arguments);
int diff(const Arguments& arguments);
int import_rows(const Arguments& arguments);
int export_rows(const Arguments& arguments);
int hide(const Arguments& arguments);
int unhide(const Arguments& arguments);
int verify(const Arguments& arguments);
int recover(const Arguments& arguments);
int snapshot(const Arguments& arguments);

// These throw ArgumentError, naming `option`. No text gives none.
std::optional<double> parse_real(std::string_view text, std::string_view option);
// Also takes "1e6" and "1_000_000".
std::optional<int64_t> parse_integer(std::string_view text, std::string_view option);
std::optional<int64_t> parse_count(std::string_view text, std::string_view option);  // not negative
Keys parse_keys(const std::vector<std::string>& texts);
convert::EpisodeKeys episode_keys(const Arguments& arguments);
// The data at the path says which keys hold text. They may be named as after `rename`.
std::vector<Condition> parse_where(const Arguments& arguments,
                                   const std::map<Key, Key>& rename = {});
// "3", "-1", "10:20", "-5:" or "::2". One position must be among the `rows`.
Slice parse_rows(std::string_view text, int64_t rows);

// With the keys that `arguments` choose. Prints its warnings.
std::unique_ptr<convert::Source> open_source(const std::string& path, const Arguments& arguments,
                                             convert::SourceOptions options = {});
// Whether --rows, --episode or --where is given.
bool chooses_rows(const Arguments& arguments);
// Those that --rows or --episode choose, or else all, and that meet --where. If none of the three
// is given, the first `by_default`.
convert::RowList choose_rows(convert::Source& source, const Arguments& arguments,
                             std::optional<int64_t> by_default = {});

}  // namespace tdstore::cli
