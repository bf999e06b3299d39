// The bytes that rank 0 sends: a file's, or made-up ones.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <memory>
#include <random>
#include <span>
#include <string>

namespace relay {

class input {
 public:
  /// A null path gives random bytes.
  explicit input(const char* path) : name_(path != nullptr ? path : "made-up data") {
    if (path == nullptr) {
      made_up_left_ = (std::size_t{64} << 20) + 12345;  // so that the last chunk is a short one
      return;
    }
    file_.reset(std::fopen(path, "rb"));
    if (!file_) problem_ = std::strerror(errno);
  }

  /// Fills as much of `space` as it can, and returns how much. 0 means the end, or a problem.
  std::size_t read(std::span<std::byte> space) {
    if (!file_) return make_up(space);
    const std::size_t bytes = std::fread(space.data(), 1, space.size(), file_.get());
    if (std::ferror(file_.get()) == 0) return bytes;
    problem_ = std::strerror(errno);
    return 0;
  }

  [[nodiscard]] const std::string& name() const { return name_; }

  /// Why the file could not be read; empty if it could.
  [[nodiscard]] const std::string& problem() const { return problem_; }

 private:
  struct closer {
    void operator()(std::FILE* file) const { (void)std::fclose(file); }
  };

  std::size_t make_up(std::span<std::byte> space) {
    const std::size_t bytes = std::min(space.size(), made_up_left_);
    for (std::size_t at = 0; at < bytes; at += sizeof(std::mt19937_64::result_type)) {
      const auto word = random_();
      std::memcpy(&space[at], &word, std::min(sizeof word, bytes - at));
    }
    made_up_left_ -= bytes;
    return bytes;
  }

  std::string name_;
  std::string problem_;
  std::unique_ptr<std::FILE, closer> file_;
  std::size_t made_up_left_ = 0;
  std::mt19937_64 random_;
};

}  // namespace relay
