#include "coordinator/job/yaml_reader.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <array>
#include <map>
#include <sstream>
#include <utility>

#include "coordinator/job/scalars.hpp"
#include "coordinator/job/syntax.hpp"

namespace baton::job {
namespace {

using Kind = Node::Kind;
constexpr std::string_view kStandardTag = "tag:yaml.org,2002:";

/// Builds from the parser's events, since YAML::Node hides repeated keys and lets aliases form cycles.
class TreeBuilder : public YAML::EventHandler {
 public:
  TreeBuilder(const Source& source, std::string_view key, Problems& problems)
      : here_{std::make_shared<Source>(source), 1}, root_key_(key), problems_(problems) {
    root_.place = here_;
  }

  Node take_root() { return std::move(root_); }
  const Place& here() const { return here_; }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // At a token that cannot start a value, such as a comma, the parser reports empty documents for ever.
    if (std::exchange(document_start_, mark.pos) == mark.pos) {
      throw YAML::ParserException(mark, "unexpected character");
    }
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    finish(start(Kind::null, mark, "?"), anchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    const bool is_text = tag == "!" || tag.ends_with(":str");
    Node node = start(is_text ? Kind::quoted : Kind::plain, mark, tag, value);
    require_clean_text(value);
    if (!is_text && !is_at_key()) {
      refuse_stray_no_break_space(value);
    }
    finish(std::move(node), anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    here_.line = mark.line + 1;
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) {
      throw Refusal("an alias is inside its own anchor. Write the value out");
    }
    charge(found->second, open_.size());
    Node copy = found->second;
    copy.place = here_;
    finish(std::move(copy), YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({.node = start(Kind::list, mark, tag), .anchor = anchor});
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({.node = start(Kind::mapping, mark, tag), .anchor = anchor});
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

  std::string current_key() const {
    std::string key = root_key_;
    for (const Open& open : open_) {
      if (open.node.kind == Kind::list) {
        key = item_key(key, open.node.children.size());
      } else if (open.key) {
        key = join_key(key, open.key->text);
      }
    }
    return key;
  }

 private:
  struct Open {
    Node node;
    YAML::anchor_t anchor;
    /// The key whose value comes next.
    std::optional<Node> key;
    std::map<std::string, int> key_lines;
    std::vector<Node> merged;
  };

  Node start(Kind kind, const YAML::Mark& mark, std::string_view tag, const std::string& text = {}) {
    here_.line = mark.line + 1;
    if (tag.size() > 1 && !is_core_tag(tag)) {
      throw Refusal("the tag {} has no meaning in a job. Remove it, or put the value in quotes", quote(tag));
    }
    Node node{.kind = kind, .place = here_, .text = text};
    charge(node, open_.size());
    return node;
  }

  bool is_at_key() const {
    return open_.empty() || (open_.back().node.kind == Kind::mapping && !open_.back().key);
  }

  static bool is_core_tag(std::string_view tag) {
    return std::ranges::any_of(
        std::array{"str", "int", "float", "bool", "seq", "map"},
        [&](const char* name) { return tag == fmt::format("{}{}", kStandardTag, name); });
  }

  void charge(const Node& node, std::size_t depth) {
    text_bytes_ += node.key.size() + node.text.size();
    if (depth > kMaxNesting) {
      throw Refusal("nesting is deeper than the limit of {} levels. Flatten it", kMaxNesting);
    }
    if (++nodes_ > kMaxNodes || text_bytes_ > kMaxTextBytes) {
      throw Refusal("with aliases expanded, the job passes the limit of {} values or {} MiB. Shorten it",
                    kMaxNodes, kMaxTextBytes >> 20);
    }
    for (const Node& child : node.children) {
      charge(child, depth + 1);
    }
  }

  void close() {
    Open open = std::move(open_.back());
    open_.pop_back();
    for (Node& member : open.merged) {
      if (open.key_lines.emplace(member.key, member.place.line).second) {
        open.node.children.push_back(std::move(member));
      }
    }
    finish(std::move(open.node), open.anchor);
  }

  void finish(Node node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      anchors_.insert_or_assign(anchor, node);
    }
    if (open_.empty()) {
      finish_document(std::move(node));
    } else if (Open& parent = open_.back(); parent.node.kind == Kind::list) {
      parent.node.children.push_back(std::move(node));
    } else if (parent.key) {
      add_member(parent, std::move(node));
      parent.key.reset();
    } else if (node.is_scalar()) {
      parent.key = std::move(node);
    } else {
      throw Refusal("a key must be a name. Write `name: value`, and put text with braces in quotes");
    }
  }

  void finish_document(Node node) {
    if (node.kind == Kind::null) {
      return;
    }
    if (root_.kind != Kind::null) {
      here_ = node.place;
      throw Refusal(
          "a second YAML document starts here. Keep one: check the indentation and any `---` above");
    }
    root_ = std::move(node);
  }

  void add_member(Open& mapping, Node value) {
    value.key = mapping.key->text;
    value.place = mapping.key->place;
    if (const auto [first, is_new] = mapping.key_lines.emplace(value.key, value.place.line); !is_new) {
      problems_.add(value.place.text(), current_key(),
                    fmt::format("repeated key, first given on line {}. Keep one of the two", first->second));
    } else if (value.key != "<<" || mapping.key->kind == Kind::quoted) {
      mapping.node.children.push_back(std::move(value));
    } else if (value.kind == Kind::list) {
      std::ranges::for_each(value.children, [&](Node& item) { merge(mapping, item); });
    } else {
      merge(mapping, value);
    }
  }

  static void merge(Open& mapping, Node& other) {
    if (other.kind != Kind::mapping) {
      throw Refusal("only mappings can be merged. Write `<<: *anchor`, with the anchor on a mapping");
    }
    std::ranges::move(other.children, std::back_inserter(mapping.merged));
  }

  Place here_;
  std::string root_key_;
  Problems& problems_;
  Node root_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Node> anchors_;
  int document_start_ = -1;
  std::size_t nodes_ = 0;
  std::size_t text_bytes_ = 0;
};

/// yaml-cpp does not end a line at a lone carriage return, so a comment would swallow the keys after it.
std::vector<std::string> split_lines(const std::string& text) {
  std::vector<std::string> lines(1);
  char previous = 0;
  for (const char c : text) {
    if (c != '\r' && c != '\n') {
      lines.back() += c;
    } else if (c == '\r' || previous != '\r') {
      lines.emplace_back();
    }
    previous = c;
  }
  if (lines.size() > 1 && lines.back().empty()) {
    lines.pop_back();
  }
  return lines;
}

}  // namespace

std::optional<Node> read_yaml(const std::string& text, const Source& source, std::string_view key,
                              Problems& problems) {
  const std::vector<std::string> lines = split_lines(text);
  TreeBuilder builder(source, key, problems);
  try {
    if (text.find('\0') != std::string::npos) {
      throw Refusal("this is UTF-16 or binary data. Save the job as UTF-8 text");
    }
    // Without the final comment, yaml-cpp lets a quote that is never closed take the rest of the file.
    std::istringstream stream(fmt::format("{}\n#", fmt::join(lines, "\n")));
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
    return builder.take_root();
  } catch (const Refusal& refusal) {
    problems.add(builder.here().text(), builder.current_key(), refusal.what());
  } catch (const YAML::Exception& error) {
    if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR) {
      problems.add(builder.here().text(), key, "a quote on this line or after it is never closed. Close it");
    } else {
      const int line = std::clamp(error.mark.line + 1, 1, static_cast<int>(lines.size()));
      problems.add(Place{builder.here().source, line}.text(), key,
                   explain_syntax_error(std::span(lines).first(line), error.msg));
    }
  }
  return std::nullopt;
}

}  // namespace baton::job
