// A kernel, shown to people.
#pragma once

#include "tilewright/tune/kernel.h"

namespace tilewright {

/// One page that refers to no other file: the search, the roofline, the schedule and the code.
/// `inputs` is as for `measure_roofline`. If that fails, the page says why in its place.
std::string report_html(const Kernel& kernel, const runtime::NamedArrays& inputs = {});
/// A short piece of a page, for a notebook. It measures nothing.
std::string summary_html(const Kernel& kernel);

}  // namespace tilewright
