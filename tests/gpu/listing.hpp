// Reads a kernel's PTX or gfx942 assembly into what its instructions do to memory, and how control flows between them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <initializer_list>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace listing {

enum class act { other, load, store, atomic, release, acquire, wait, barrier, shuffle, end };
enum class scope { none, device, system };

struct instruction {
  std::string text;
  act what = act::other;
  scope within = scope::none;
  int bytes = 0;
  bool acquires = false;
  bool falls_through = true;
  std::string target;
  std::vector<std::size_t> next;

  [[nodiscard]] bool is(act kind, scope wide) const { return what == kind && within == wide; }
  [[nodiscard]] bool writes() const { return what == act::store || what == act::atomic; }
};

inline bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

template <class T>
T first_match(std::string_view text, std::initializer_list<std::pair<std::string_view, T>> table, T otherwise) {
  for (const auto& [part, meaning] : table) {
    if (has(text, part)) return meaning;
  }
  return otherwise;
}

inline instruction decode_ptx(const std::string& line) {
  instruction out{.text = line};
  std::istringstream words(line);
  std::string name;
  words >> name;
  const bool conditional = name.starts_with('@');
  if (conditional) words >> name;
  if (has(name, ".param") || has(name, ".shared") || has(name, ".local")) return out;
  out.what = first_match<act>(" " + name,
                              {{" ld.", act::load},
                               {" st.", act::store},
                               {" atom.", act::atomic},
                               {" fence.", act::release},
                               {" bar.sync", act::barrier},
                               {" shfl.", act::shuffle},
                               {" ret", act::end}},
                              act::other);
  out.within = first_match<scope>(name, {{".sys", scope::system}, {".gpu", scope::device}}, scope::none);
  out.bytes = first_match<int>(name, {{".v4", 4}, {".v2", 2}}, 1) * first_match<int>(name, {{"64", 8}, {"32", 4}}, 1);
  out.acquires = has(name, ".acquire");
  if (name.starts_with("bra")) words >> out.target;
  out.falls_through = conditional || (out.target.empty() && out.what != act::end);
  return out;
}

inline instruction decode_gfx942(const std::string& line) {
  instruction out{.text = line};
  std::istringstream words(line);
  std::string name;
  words >> name;
  if (name.starts_with("s_load")) return out;
  out.what = first_match<act>(name,
                              {{"_load_", act::load},
                               {"_store_", act::store},
                               {"_atomic_", act::atomic},
                               {"buffer_wbl2", act::release},
                               {"buffer_inv", act::acquire},
                               {"s_barrier", act::barrier},
                               {"ds_bpermute", act::shuffle},
                               {"s_endpgm", act::end}},
                              name == "s_waitcnt" && has(line, "vmcnt(0)") ? act::wait : act::other);
  if (out.what == act::atomic) {  // here sc0 only asks for the old value
    out.within = has(line, " sc1") ? scope::system : scope::device;
  } else {
    out.within = first_match<scope>(line, {{" sc0 sc1", scope::system}, {" sc1", scope::device}}, scope::none);
  }
  out.bytes = first_match<int>(name, {{"x4", 16}, {"x2", 8}, {"dword", 4}}, 1);
  out.acquires = out.what == act::acquire;
  if (name == "s_branch" || name.starts_with("s_cbranch")) words >> out.target;
  out.falls_through = name != "s_branch" && out.what != act::end;
  return out;
}

using test = std::function<bool(const instruction&)>;

class kernel {
 public:
  kernel(const std::string& file, const std::string& name) {
    const bool ptx = has(file, ".entry ");
    const std::size_t begin = file.find(ptx ? ".entry " + name + "(" : "\n" + name + ":");
    if (begin == std::string::npos) throw std::runtime_error("the listing has no kernel " + name);
    std::istringstream lines(file.substr(begin, file.find(ptx ? "\n}" : "\n.Lfunc_end", begin) - begin));
    std::map<std::string, std::size_t> labels;
    for (std::string line; std::getline(lines, line);) {
      line = line.substr(0, std::min(line.find(';'), line.find("//")));
      line.erase(line.find_last_not_of(" \t") + 1);
      line.erase(0, line.find_first_not_of(" \t"));
      if (line.ends_with(':')) {
        labels[line.substr(0, line.size() - 1)] = code_.size();
      } else if (!line.empty() && !line.starts_with('.')) {
        code_.push_back(ptx ? decode_ptx(line) : decode_gfx942(line));
      }
    }
    for (std::size_t at = 0; at < code_.size(); ++at) {
      if (code_[at].falls_through && at + 1 < code_.size()) code_[at].next.push_back(at + 1);
      if (!code_[at].target.empty()) code_[at].next.push_back(labels.at(code_[at].target));
    }
  }

  [[nodiscard]] const std::vector<instruction>& code() const { return code_; }

  [[nodiscard]] std::size_t count(const test& wanted) const {
    return static_cast<std::size_t>(std::count_if(code_.begin(), code_.end(), wanted));
  }

  /// Whether control can get from `from` to a `goal` without passing an `obstacle`.
  [[nodiscard]] bool leads(const instruction& from, const test& goal, const test& obstacle = nullptr) const {
    std::vector<bool> seen(code_.size());
    for (std::vector<std::size_t> open = from.next; !open.empty();) {
      const std::size_t at = open.back();
      open.pop_back();
      if (seen[at]) continue;
      seen[at] = true;
      if (goal(code_[at])) return true;
      if (!obstacle || !obstacle(code_[at])) open.insert(open.end(), code_[at].next.begin(), code_[at].next.end());
    }
    return false;
  }

  [[nodiscard]] bool in_loop(const instruction& one) const {
    return leads(one, [&](const instruction& other) { return &other == &one; });
  }

 private:
  std::vector<instruction> code_;
};

}  // namespace listing
