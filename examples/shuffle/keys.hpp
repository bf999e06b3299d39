// Reads one rank's share of a file of keys, one to a line.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace shuffle {

constexpr std::size_t longest_key = (std::size_t{1} << 20U) - 8;

/// The lines that begin in the `part`th of `parts` equal ranges of the file. A key is a line's bytes, without its LF or
/// CRLF and without the file's byte-order mark.
class key_reader {
 public:
  /// A null path gives made-up keys, most of which are the same one.
  key_reader(const char* path, int part, int parts)
      : name_(path != nullptr ? path : "made-up keys"), file_(open(path)) {
    std::string start(3, '\0');
    start.resize(static_cast<std::size_t>(file_->read(start.data(), 3).gcount()));
    if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) refuse("it is UTF-16; save it as UTF-8");
    const std::streamoff first = start == "\xef\xbb\xbf" ? 3 : 0;
    file_->clear();
    const std::streamoff bytes = std::streamoff(file_->seekg(0, std::ios::end).tellg()) - first;
    at_ = first + (bytes * part / parts);
    end_ = first + (bytes * (part + 1) / parts);
    file_->seekg(at_ == first ? at_ : --at_);
    if (bytes * part / parts != 0) read_line();  // the rest of a line that is another part's
    advance();
  }

  [[nodiscard]] bool done() const { return done_; }
  [[nodiscard]] std::string_view key() const { return key_; }

  void advance() {
    done_ = at_ >= end_;
    if (!done_) read_line();
  }

 private:
  [[noreturn]] void refuse(const std::string& why) const {
    throw std::runtime_error("cannot read '" + name_ + "': " + why);
  }

  [[nodiscard]] std::unique_ptr<std::istream> open(const char* path) const {
    if (path == nullptr) {
      auto text = std::make_unique<std::stringstream>();
      for (std::uint32_t i = 0; i < 200'000; ++i) *text << "customer " << (i % 10 == 0 ? i * i % 97 : 7) << '\n';
      return text;
    }
    std::error_code problem;
    if (!std::filesystem::is_regular_file(path, problem)) {
      refuse(problem ? problem.message() : "it is not a regular file, and each rank must seek to its own part");
    }
    auto file = std::make_unique<std::ifstream>(path, std::ios::binary);
    if (!*file) refuse(std::strerror(errno));  // NOLINT(concurrency-mt-unsafe): one thread reads
    return file;
  }

  void read_line() {
    file_->getline(line_.data(), static_cast<std::streamsize>(line_.size()));
    const auto taken = static_cast<std::size_t>(file_->gcount());
    if (file_->bad() || taken == 0) refuse("it changed, or its device failed");
    key_ = {line_.data(), file_->eof() || file_->fail() ? taken : taken - 1};
    if (key_.ends_with('\r')) key_.remove_suffix(1);
    if (file_->fail() || key_.size() > longest_key) {
      refuse("the line at byte " + std::to_string(at_) + " is longer than " + std::to_string(longest_key) + " bytes");
    }
    if (key_.find('\r') != std::string_view::npos) {
      refuse("its lines end in CR alone, near byte " + std::to_string(at_) + "; save it with LF or CRLF");
    }
    at_ += static_cast<std::streamoff>(taken);
  }

  std::string name_;
  std::unique_ptr<std::istream> file_;
  std::vector<char> line_ = std::vector<char>(longest_key + 2);
  std::string_view key_;
  std::streamoff at_ = 0;
  std::streamoff end_ = 0;
  bool done_ = false;
};

}  // namespace shuffle
