#!/usr/bin/env bash
# ./dev bundle: copies libfabric, the libraries that it loads and Catch2 into .deps/, where `./dev gpu` looks for them.
source "$(dirname "$0")/common.sh"

need_packages libfabric-dev catch2
have dpkg || die "the bundle is made from Debian or Ubuntu packages"
bundle=$root/.deps
rm -rf "$bundle"
mkdir -p "$bundle/lib"

# Headers, static libraries and CMake files keep their places below /usr, which Catch2's package relies on.
{ dpkg -L libfabric-dev catch2 libcatch2-dev 2>/dev/null || true; } | sed -n 's|^/usr/||p' |
  grep -E '^include/.*\.(h|hpp)$|Catch2.*\.(cmake|a)$' | tar -C /usr -cf - -T - | tar -C "$bundle" -xf -

# The C and C++ runtimes stay the other machine's own.
libfabric=$(dpkg -L libfabric1 | grep '/libfabric\.so\.1$')
{ echo "$libfabric" && ldd "$libfabric" | awk '$2 == "=>" { print $3 }'; } |
  grep -vE '/lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so' | xargs cp -L -t "$bundle/lib"
ln -s libfabric.so.1 "$bundle/lib/libfabric.so"

say "$bundle holds $(du -sm "$bundle" | cut -f1) MiB. Copy it with the repository, and run ./dev gpu there."
