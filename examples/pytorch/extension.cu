// PyTorch gives files with this suffix to nvcc or hipcc.
#include "extension.cpp"
