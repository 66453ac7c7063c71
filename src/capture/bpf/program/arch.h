// The processor's own header. Each offers the same functions.
#pragma once
#ifdef FOR_aarch64
#include "aarch64.h"
#else
#include "x86_64.h"
#endif
