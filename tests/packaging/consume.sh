#!/usr/bin/env bash
# consume.sh WAY BUILD_DIR: gets warpweft that way, then builds and runs a program outside the checkout.
source "$(dirname "$0")/../../tools/dev/common.sh"
way=$1
tree=$(realpath "$2")
version=$(sed -n 's/.*WARPWEFT_VERSION_STRING "\(.*\)"/\1/p' "$root/include/warpweft/core/config.hpp")
compiler=${CXX:-c++}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp "$root/tests/packaging/consumer/CMakeLists.txt" .
cp "$root/examples/hello/hello.cpp" app.cpp

# run PROGRAM [LAUNCHER]
run() { WARPWEFT_PROVIDER=tcp WARPWEFT_DIRECT=0 "${2:-$tree/bin/warpweft-run}" -n 2 "$1"; }

# consume PREFIX [CMAKE_OPTION...]: finds the package, which must be the one under PREFIX, and builds with it.
consume() {
  cmake -B out "-DVERSION=$version" "${@:2}" | tee configured
  grep -qF "warpweft $version has its headers in $1" configured
  cmake --build out
}

# refused WORDS CMAKE_OPTION...
refused() {
  if cmake -B out "${@:2}" >refusal 2>&1; then die "CMake accepted ${*:2}"; fi
  tr -s ' \n' ' ' <refusal | grep -F "$1" >/dev/null || die "CMake did not say '$1': $(cat refusal)"
}

# The sources as they are now, committed or not.
copy_sources() {
  mkdir source
  cp -r "$root"/{CMakeLists.txt,LICENSE,bench,cmake,examples,include,pyproject.toml,python,tests,tools} source
}

# The same, as a repository.
commit_sources() {
  have git || skip "there is no git"
  copy_sources
  git -C source init -q -b main
  git -C source add .
  git -C source -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false commit -qm Copy
}

# embed CMAKE_OPTION: warpweft adds no program, test, installed file or flag to the project.
embed() {
  cmake -B out "$1"
  cmake --build out
  [[ $(grep -c '"command"' out/compile_commands.json) == 1 ]]
  [[ $(ctest --test-dir out -N) == *"Total Tests: 0"* ]]
  if grep -E '"command".* -(W|O|f|g|march)' out/compile_commands.json; then die "a flag leaked"; fi
  cmake --install out --prefix installed
  [[ ! -e installed ]]
  run out/app
}

# A prefix that is not where it was installed.
install_and_move() {
  quietly cmake --install "$tree" --prefix "$scratch/first"
  mv first moved
}

tools_run_from() {
  local tool
  for tool in run info bench; do [[ $("$1/warpweft-$tool" --version) == *"$version"* ]]; done
}

packaging_tools() {
  tools=$(conda_prefix packaging rattler-build conan) || skip "this needs micromamba, mamba or conda"
  PATH=$PATH:$tools/bin
}

case $way in
  find_package)
    install_and_move
    if grep -rF -e "$root/" -e "$scratch" moved/share; then die "the package names a path of this machine"; fi
    tools_run_from moved/bin
    consume "$scratch/moved" "-DCMAKE_PREFIX_PATH=$scratch/moved"
    run out/app moved/bin/warpweft-run
    refused "no 'opencl' back end" -DCOMPONENTS=opencl
    refused 'compatible with requested version "99"' -DCOMPONENTS= -DVERSION=99
    quietly cmake -S "$root" -B untested -DBUILD_TESTING=OFF -DCMAKE_DISABLE_FIND_PACKAGE_Catch2=ON
    ;;
  pkg-config)
    have pkg-config || skip "there is no pkg-config"
    install_and_move
    export PKG_CONFIG_PATH=$scratch/moved/share/pkgconfig:${PKG_CONFIG_PATH:-}
    pkg-config --exact-version="$version" warpweft
    read -ra flags < <(pkg-config --cflags --libs warpweft)
    "$compiler" -std=c++20 app.cpp "${flags[@]}"
    run ./a.out
    ;;
  FetchContent)
    commit_sources
    embed "-DGIT_URL=file://$scratch/source"
    ;;
  add_subdirectory)
    copy_sources
    embed "-DSUBDIRECTORY=$scratch/source"
    ;;
  single-header)
    have python3 || skip "there is no python3"
    mkdir warpweft
    python3 "$root/cmake/single_header.py" >warpweft/warpweft.hpp
    "$compiler" -std=c++20 -I. app.cpp -lfabric -pthread
    run ./a.out
    if have nvcc; then nvcc -std=c++20 -I. -arch=sm_90 -x cu --ptx app.cpp; fi
    ;;
  debian)
    have dpkg || skip "there is no dpkg"
    need_packages dpkg-dev file
    configure package -DBUILD_TESTING=OFF -DCMAKE_DISABLE_FIND_PACKAGE_Catch2=ON
    build package warpweft-run warpweft-info warpweft-bench
    cpack --config "$trees/package/CPackConfig.cmake" -B packages
    # Into a root of its own, whose database is a copy of this machine's, so that dpkg checks the dependencies.
    mkdir -p system/var/lib/dpkg/{info,updates}
    cp /var/lib/dpkg/status system/var/lib/dpkg
    PATH=$PATH:/usr/sbin:/sbin quietly dpkg --root="$scratch/system" --log=log --force-not-root -i packages/*.deb
    tools_run_from system/usr/bin
    consume "$scratch/system" "-DCMAKE_PREFIX_PATH=$scratch/system/usr"
    run out/app system/usr/bin/warpweft-run
    ;;
  conda)
    packaging_tools
    copy_sources
    quietly rattler-build build --recipe source/cmake/conda -c conda-forge --output-dir channel
    quietly "$(conda_client)" create -y -p "$scratch/environment" --override-channels -c "file://$scratch/channel" \
      -c conda-forge "warpweft=$version"
    consume "$scratch/environment" "-DCMAKE_PREFIX_PATH=$scratch/environment"
    run out/app
    ;;
  conan)
    packaging_tools
    export CONAN_HOME=$scratch/conan
    quietly conan profile detect
    quietly conan create "$root/cmake/conan" --no-remote
    quietly conan install "--requires=warpweft/$version" -g CMakeToolchain -g CMakeDeps -of generated --no-remote
    consume "$CONAN_HOME" "-DCMAKE_TOOLCHAIN_FILE=$scratch/generated/conan_toolchain.cmake"
    run out/app
    ;;
  wheel)
    need_packages python3-venv
    python3 -m venv environment
    commit_sources
    quietly environment/bin/pip wheel ./source -w wheels
    ask() { environment/bin/python -I -c "import warpweft; print(warpweft.$1)"; }
    for origin in ./source "git+file://$scratch/source" "wheels/warpweft-$version-py3-none-any.whl"; do
      quietly environment/bin/pip install --force-reinstall "$origin"
      [[ $(ask __version__) == "$version" && $(ask 'get_include()') == "$scratch"/environment/* ]]
      diff -r -x __pycache__ source/python/warpweft/torch "$(ask '__path__[0]')/torch"
    done
    consume "$(ask 'get_include()')" "-Dwarpweft_DIR=$(ask 'get_cmake_dir()')"
    run out/app
    ;;
  *) die "there is no way called '$way'" ;;
esac
