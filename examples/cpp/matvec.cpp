// Defines, tunes and runs a kernel.
#include <cmath>
#include <cstdio>

#include <tilewright/ir/build.h>
#include <tilewright/script/te.h>
#include <tilewright/tune/compile.h>

int main() try {
  using namespace tilewright;
  constexpr int64_t kRows = 300;
  constexpr int64_t kColumns = 500;

  // `parse_function` would take the same program as TVMScript.
  const te::Tensor a = te::placeholder({integer(kRows), integer(kColumns)}, kFloat32, "A");
  const te::Tensor x = te::placeholder({integer(kColumns)}, kFloat32, "X");
  const IterVar k = te::reduce_axis(range(integer(kColumns)), "k");
  const te::Tensor y = te::compute({integer(kRows)}, "Y", [&](const std::vector<Expr>& i) {
    return te::sum(load(a, {i[0], k.var}) * load(x, {k.var}), {k});
  });
  const Kernel kernel = tune(te::create_prim_func({a, x, y}), {.seconds = 0.5});
  std::puts(kernel.summary()->text().c_str());

  const runtime::Array matrix(kFloat32, {kRows, kColumns});
  const runtime::Array vector(kFloat32, {kColumns});
  const runtime::Array product(kFloat32, {kRows});
  for (float n = 0; float& value : matrix.elements<float>()) value = std::sin(++n);
  for (float n = 0; float& value : vector.elements<float>()) value = std::cos(++n);
  kernel(matrix, vector, product);

  double worst = 0;
  for (int64_t i = 0; i < kRows; ++i) {
    double sum = 0;
    for (int64_t j = 0; j < kColumns; ++j)
      sum += matrix.elements<float>()[i * kColumns + j] * vector.elements<float>()[j];
    worst = std::fmax(worst, std::abs(sum - product.elements<float>()[i]));
  }
  std::printf("The largest error is %.1e\n", worst);
  return worst < 1e-3 ? 0 : 1;
} catch (const tilewright::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
