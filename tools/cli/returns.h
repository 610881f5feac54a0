// Episodes' returns, by --reward-key.
#pragma once

#include "format/text.h"
#include "store/convert/returns.h"
#include "tools/cli/commands.h"

namespace tdstore::cli {

class Returns : public convert::Returns {
 public:
  Returns(convert::Source& source, const convert::Episodes& episodes, const Arguments& arguments)
      : convert::Returns(source, episodes, named_key(arguments)) {
    const std::optional<Key> named = named_key(arguments);
    if (exist() || !named || source.leaves().empty()) return;
    convert::Source::open(arguments.path, {{*named}});  // which suggests a key for a mistyped one
    fail<ArgumentError>("{} does not have real numbers for each row", quote_key(*named));
  }

 private:
  static std::optional<Key> named_key(const Arguments& arguments) {
    if (arguments.reward_key.empty()) return std::nullopt;
    return Key::parse(arguments.reward_key);
  }
};

}  // namespace tdstore::cli
