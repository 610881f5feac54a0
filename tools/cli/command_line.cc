#include "tools/cli/command_line.h"

#include <CLI/CLI.hpp>

#include "store/convert/read_any.h"
#include "store/convert/suggest.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"

namespace tdstore::cli {
namespace {

int view(const Arguments& arguments, const Program& program) {
  const int64_t port = parse_count(arguments.port, "--port").value_or(0);
  if (port > 65535) fail<ArgumentError>("--port takes a number up to 65535, not {}", port);
  return program.serve(arguments.path, static_cast<int>(port), arguments.json);
}

class CommandLine {
 public:
  using Command = int (*)(const Arguments&);

  CommandLine() {
    app_.set_version_flag("--version", "tdstore " TDSTORE_VERSION);
    app_.require_subcommand(1);
    app_.footer(
        "Examples:\n"
        "  tdstore info buffer\n"
        "  tdstore export buffer rows.npz --keys action next/reward\n"
        "  tdstore stats --help\n\n"
        "Exit status: 0 if fine, 1 if verify or diff found something, 2 on an error.");
    add_looking();
    add_moving();
    add_hiding();
    add_repairing();
  }

  int run(int count, const char* const* words, const Program& program) {
    try {
      app_.parse(count, words);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app_.exit(error);
      print_note(explain(error, count > 1 ? words[1] : ""));
      return kFailed;
    }
    if (chosen_ == import_rows ||
        (chosen_ != diff && !(arguments_.destination + arguments_.png + arguments_.video).empty()))
      program.before_writing();
    if (chosen_ == nullptr) return view(arguments_, program);
    std::optional<convert::RememberTrees> remember;
    if (chosen_ != watch) remember.emplace();  // which must see each change
    const int status = chosen_(arguments_);
    flush_output();
    return status;
  }

 private:
  std::string explain(const CLI::ParseError& error, std::string_view first_word) {
    if (!app_.get_subcommands().empty())
      return fmt::format("{}; see tdstore {} --help", error.what(),
                         app_.get_subcommands()[0]->get_name());
    if (first_word.empty()) return fmt::format("{}; see tdstore --help", error.what());
    const std::optional<std::string> near = convert::closest(first_word, verbs_);
    return fmt::format("{} is not a command; {}", quote(first_word),
                       near ? fmt::format("did you mean {}?", quote(*near)) : "see tdstore --help");
  }

  // For a verb that does not read the other formats.
  void store_verb(const char* name, Command command, const char* summary,
                  std::initializer_list<const char*> examples) {
    verb(name, command, summary, examples);
    verb_->get_option("PATH")->description("A store");
  }

  // Later options go to this verb.
  void verb(const char* name, Command command, const char* summary,
            std::initializer_list<const char*> examples, const char* path = "PATH") {
    verb_ = app_.add_subcommand(verbs_.emplace_back(name), summary);
    text(path, arguments_.path, "", "A store, or data in another format")->required();
    flag("--json", arguments_.json, "Print JSON");
    std::string footer = examples.size() > 1 ? "Examples:" : "Example:";
    for (const char* example : examples)
      footer += fmt::format("{}tdstore {} {}", examples.size() > 1 ? "\n  " : " ", name, example);
    verb_->footer(footer);
    verb_->callback([this, command] { chosen_ = command; });
  }

  template <class Words>
  CLI::Option* text(const char* names, Words& value, const char* type, const char* help) {
    // An empty word, such as an unset shell variable, must not pass for an option left out.
    const auto refuse_empty = [](const std::string& word) {
      return word.empty() ? "it is empty" : "";
    };
    return verb_->add_option(names, value, help)->type_name(type)->check(refuse_empty);
  }
  // Takes one word each time, so paths may follow it.
  CLI::Option* repeatable(const char* names, std::vector<std::string>& values, const char* type,
                          const char* help) {
    return text(names, values, type, help)->allow_extra_args(false);
  }
  CLI::Option* flag(const char* names, bool& value, const char* help) {
    return verb_->add_flag(names, value, help);
  }
  CLI::Option* keys(const char* names, std::vector<std::string>& values, const char* help) {
    return verb_->add_option(names, values, help)->type_name("KEY");
  }

  // Returns --rows.
  CLI::Option* subset() {
    keys("-k,--keys", arguments_.keys, "Only these, such as next/reward");
    keys("-x,--exclude", arguments_.exclude, "Not these");
    return text("-r,--rows", arguments_.rows, "ROWS",
                "A position or START:STOP[:STEP], oldest first");
  }
  CLI::Option* where(
      const char* help =
          "Only the rows that meet this, such as\n'next/reward > 0'; may be repeated") {
    return repeatable("-w,--where", arguments_.where, "CONDITION", help);
  }
  void subset_or_episode() {
    CLI::Option* rows = subset();
    text("-e,--episode", arguments_.episode, "ID", "The rows of this episode; -1 is the newest")
        ->excludes(rows);
    where();
    episode_marks();
  }
  void episode_marks() {
    keys("--end-keys", arguments_.end_keys,
         "Flags that end an episode, if not done,\nterminated or truncated");
    text("--episode-key", arguments_.episode_key, "KEY",
         "A key whose value names each row's episode");
  }
  void reward() {
    text("--reward-key", arguments_.reward_key, "KEY", "By default next/reward or reward");
    episode_marks();
  }
  void destination(const char* help, const char* force_help) {
    text("DEST", arguments_.destination, "", help)->required();
    flag("-f,--force", arguments_.force, force_help);
  }

  void add_looking() {
    verb("info", info, "Rows, capacity, episodes, size and state", {"buffer"});
    verb("ls", ls, "The tree of keys, with types, shapes and sizes", {"buffer"});

    verb("show", show, "Values of chosen keys and rows, or their images",
         {"buffer --keys action next/reward --rows=-3:", "buffer --where 'next/reward > 0'",
          "buffer --episode 12 --png episode.png", "buffer --episode 12 --video episode.mp4"});
    subset_or_episode();
    flag("--full", arguments_.full, "Print every value of a row, not just the first few");
    CLI::Option* png =
        text("--png", arguments_.png, "FILE", "Draw the image keys as a contact sheet");
    CLI::Option* video =
        text("--video", arguments_.video, "FILE", "Write an episode's image keys as an MP4 video")
            ->excludes(png);
    text("--fps", arguments_.fps, "RATE", "Of the video; by default the attribute fps, or 30")
        ->needs(video);
    flag("-f,--force", arguments_.force, "Replace the PNG or the video if it exists");

    verb("stats", stats, "Range, mean, deviation, NaNs and histogram by key",
         {"buffer", "buffer --keys next/reward --rows=-10000: --histograms",
          "buffer --keys action --per-element --quantiles 0.01,0.99"});
    subset_or_episode();
    flag("--histograms", arguments_.histograms, "Print each histogram in full");
    flag("--per-element", arguments_.per_element,
         "Also give the figures of each element of each key");
    repeatable("--quantiles", arguments_.quantiles, "Q,Q",
               "Also give these quantiles, such as 0.01,0.99")
        ->delimiter(',');
    repeatable("--channel-axis", arguments_.channel_axis, "KEY=AXIS",
               "Give this key's figures for each index along\none axis of a row; may be repeated");

    verb("episodes", episodes, "Length, return and completeness of each episode",
         {"buffer", "buffer --length 100: --sort return --reverse --limit 5",
          "buffer --where 'success == true'"});
    text("-s,--sort", arguments_.sort, "BY", "By id unless given")
        ->check(CLI::IsMember({"id", "length", "return"}));
    flag("--reverse", arguments_.reverse, "Newest or largest first");
    flag("--incomplete", arguments_.incomplete, "Only those that are open or have lost their start")
        ->excludes(
            flag("--complete", arguments_.complete, "Only those that have ended and are whole"));
    text("--length", arguments_.lengths, "MIN:MAX",
         "Only these lengths; either end may be left out");
    text("--return", arguments_.returns, "MIN:MAX", "Only these returns");
    where("Only those with a step that meets this, such as\n'next/reward > 0'; may be repeated");
    text("-n,--limit", arguments_.limit, "COUNT",
         "List this many: 20 by default, and all with --json");
    reward();

    verb("watch", watch, "Write rate, fill and recent returns, until Ctrl-C",
         {"buffer", "buffer --interval 10 --json >> log.jsonl"});
    text("-i,--interval", arguments_.interval, "SECONDS", "Between lines, 1 by default");
    text("-n,--count", arguments_.count, "COUNT", "Stop after this many lines");
    reward();

    verb("view", nullptr, "Serve a read-only page for the browser, until Ctrl-C",
         {"buffer", "buffer --port 6006"});
    text("-p,--port", arguments_.port, "N", "On this machine's loopback; by default any free one");

    verb("diff", diff, "Compare keys and values", {"before after", "buffer rows.npz --atol 1e-6"},
         "A");
    text("B", arguments_.destination, "", "What to compare it with")->required();
    subset();
    verb_->add_option("--atol", arguments_.atol, "Accept |a - b| <= ATOL + RTOL * |b|");
    verb_->add_option("--rtol", arguments_.rtol, "Both are 0 by default");
  }

  void add_moving() {
    verb("import", import_rows, "Make a store from other data, or merge several",
         {"torchrl_checkpoint buffer", "demos.npz buffer --capacity 1e6 --exclude notes",
          "monday tuesday.npz merged --rename obs=observation",
          "buffer good --where 'success == true'"},
         "SOURCE");
    text("DEST", arguments_.later_paths, "", "Any more sources, and last the new store")
        ->required();
    flag("-f,--force", arguments_.force,
         "Replace a store that is at DEST, if there is\none source and it is not a store");
    subset();
    where();
    repeatable("--rename", arguments_.rename, "OLD=NEW",
               "Rename a key in each source that has it;\nmay be repeated");
    text("--capacity", arguments_.capacity, "ROWS",
         "By default a single source's own, or unbounded");
    episode_marks();
    keys("--ragged", arguments_.ragged, "Keys whose size may vary in later rows");
    keys("--dedup", arguments_.dedup, "Share a key's bytes with next/KEY, or with OTHER")
        ->type_name("KEY[=OTHER]");
    keys("--frame-stack", arguments_.frame_stack, "Share the frames of a row's first dimension")
        ->type_name("KEY=FRAMES");
    keys("--compress", arguments_.compress, "Store these with zstd");
    CLI::Option* jpeg =
        keys("--jpeg", arguments_.jpeg,
             "Store these images as JPEG, which is lossy;\nthe quality is 90 by default")
            ->type_name("KEY[=QUALITY]");
    flag("--no-jpeg", arguments_.no_jpeg, "Store the frames of videos and JPEG files as pixels")
        ->excludes(jpeg);
    keys("--dtypes", arguments_.dtypes, "Store these as other dtypes, such as obs=float32")
        ->type_name("KEY=DTYPE");

    verb("export", export_rows, "Write rows in another format",
         {"buffer rows.npz --keys action next/reward --rows=-1000:",
          "buffer checkpoint --format torchrl --batch-size 256",
          "demos shared --format lerobot --fps 30"},
         "SOURCE");
    destination("The new file or folder", "Replace a file, or a folder of the same format");
    subset();
    where();
    flag("--by-episode", arguments_.by_episode,
         "Keep each episode's rows together, and label them");
    text("--format", arguments_.format, "NAME",
         "memmap, tdz, npz, safetensors, jsonl, torchrl,\nhdf5, zarr, parquet or lerobot; by "
         "default\nDEST's extension, or memmap");
    text("--fps", arguments_.fps, "RATE", "For lerobot: by default the attribute fps");
    text("--capacity", arguments_.capacity, "ROWS",
         "For torchrl: that of the buffer that will load it");
    text("--batch-size", arguments_.batch_size, "ROWS", "For torchrl: the buffer's batch size");
    text("--alpha", arguments_.alpha, "NUMBER", "For torchrl: the sampler's, 0.6 by default");
    text("--beta", arguments_.beta, "NUMBER", "For torchrl: the sampler's, 0.4 by default");
  }

  void rows_to_hide() {
    CLI::Option* ids = text("--ids", arguments_.ids, "ID", "Row ids, each alone or as START:STOP");
    CLI::Option* episodes =
        text("-e,--episodes", arguments_.episodes, "ID", "The rows of these episodes");
    text("-r,--rows", arguments_.rows, "ROWS", "A position or START:STOP[:STEP], oldest first")
        ->excludes(ids, episodes);
    where()->excludes(ids, episodes);
  }

  void add_hiding() {
    store_verb("hide", hide, "Keep rows out of samples, subsets and exports",
               {"buffer --episodes 12 40", "buffer --ids 7 100:200",
                "buffer --where 'next/reward > 1e6'"});
    rows_to_hide();
    store_verb("unhide", unhide, "Bring hidden rows back",
               {"buffer --episodes 12", "buffer --rows :"});
    rows_to_hide();
  }

  void add_repairing() {
    store_verb("snapshot", snapshot, "Copy one point in time, beside live writers",
               {"buffer backup --force"});
    destination("The new store", "Replace a store that is at DEST");
    store_verb("verify", verify, "Check every file and every flushed row", {"buffer"});
    store_verb("recover", recover, "Copy a damaged store's whole rows to a new store",
               {"damaged saved"});
    destination("The new store", "Replace a store that is at DEST");
  }

  CLI::App app_{
      "See what is in a replay buffer, and move data in and out. Reads tdstore stores,\n"
      "tensordict's memmap directories, .tdz archives and consolidated files, TorchRL\n"
      "checkpoints, NumPy and safetensors files, HDF5, Zarr, Parquet, JSON Lines and\n"
      "LeRobot datasets.",
      "tdstore"};
  CLI::App* verb_ = nullptr;
  std::vector<std::string> verbs_;
  Arguments arguments_;
  Command chosen_ = nullptr;  // null for view, which only the Program can run
};

}  // namespace

int run_command_line(int count, const char* const* words, const Program& program) {
  return CommandLine().run(count, words, program);
}

}  // namespace tdstore::cli
