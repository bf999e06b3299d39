// For a program that defines WARPWEFT_SEPARATE_COMPILATION in all its files, to compile faster: exactly one of them
// includes this. It holds no kernel, so any C++ compiler can build it, given the program's back end.
#pragma once

#include <warpweft/host/joining.hpp>
