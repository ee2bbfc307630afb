// Text and code as HTML that needs no style sheet.
#pragma once

#include <string>
#include <string_view>

namespace tilewright::html {

std::string escaped(std::string_view text);
/// A `<pre>` of Python, CUDA or assembly, in colours that suit a light or a dark page.
std::string code(std::string_view text);

}  // namespace tilewright::html
