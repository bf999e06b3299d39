// Loads an engine's library, and brings the ranks together through PyTorch's store.
#pragma once

#include <dlfcn.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "../engine/engine.hpp"
#include "identity.hpp"

namespace warpweft_torch {

/// (all) The library stays loaded.
inline std::unique_ptr<engine> start_engine(const std::string& library, join_request request) {
  void* const loaded = ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const join = loaded != nullptr ? ::dlsym(loaded, "warpweft_torch_join") : nullptr;
  if (join == nullptr) throw std::runtime_error(::dlerror());
  // A short time-out is meant for the calls, each of which sets its own.
  request.timeout = std::max<std::chrono::nanoseconds>(request.timeout, std::chrono::seconds(10));
  std::unique_ptr<engine> joined;
  reinterpret_cast<decltype(&warpweft_torch_join)>(join)(request, joined);
  return joined;
}

/// It deletes its keys at its end, since a later group may have the same name and store.
class store_exchange {
 public:
  store_exchange(c10d::Store& store, const identity& who, std::chrono::milliseconds timeout)
      : store_(store), who_(who), timeout_(timeout) {}
  store_exchange(const store_exchange&) = delete;
  store_exchange& operator=(const store_exchange&) = delete;

  ~store_exchange() {
    try {
      for (int round = 0; round < rounds_; ++round) store_.deleteKey(key(round, who_.rank));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the store has gone, and its keys with it
    }
  }

  void all_gather(std::span<const std::byte> mine, std::span<std::byte> everyone) {
    const int round = rounds_++;
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(mine.data());
    store_.set(key(round, who_.rank), std::vector<std::uint8_t>(bytes, bytes + mine.size()));
    std::vector<std::string> keys;
    keys.reserve(static_cast<std::size_t>(who_.size));
    for (int rank = 0; rank < who_.size; ++rank) keys.push_back(key(round, rank));
    await(keys);
    for (const std::vector<std::uint8_t>& theirs : store_.multiGet(keys)) {
      if (theirs.size() != mine.size()) throw std::runtime_error("the ranks have different versions of warpweft");
      std::memcpy(everyone.data(), theirs.data(), theirs.size());
      everyone = everyone.subspan(theirs.size());
    }
  }

 private:
  static std::string key(int round, int rank) { return c10::str("warpweft/", round, "/", rank); }

  void await(const std::vector<std::string>& keys) try { store_.wait(keys, timeout_); } catch (const c10::Error&) {
    for (std::size_t rank = 0; rank < keys.size(); ++rank) {
      if (store_.check({keys[rank]})) continue;
      throw std::runtime_error(c10::str("rank ", rank, " did not join within ", timeout_.count(), " ms"));
    }
    throw;
  }

  c10d::Store& store_;
  const identity& who_;
  std::chrono::milliseconds timeout_;
  int rounds_ = 0;
};

}  // namespace warpweft_torch
