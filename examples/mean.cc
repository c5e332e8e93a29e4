// Rank 0 deals out lines of numbers, and all ranks learn their mean.
//
//   g++ -std=c++20 mean.cc -o mean -I$PREFIX/include -L$PREFIX/lib -lmuster
//   LD_LIBRARY_PATH=$PREFIX/lib muster run --nproc-per-node 3 --no-python
//   ./mean
#include <array>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include "muster/muster.hpp"

int main() try {
  const muster::Session session;

  std::vector<std::string> lines;
  if (muster::Rank() == 0) {
    lines.resize(muster::WorldSize());
    for (int number = 1; number <= 100; ++number) {
      lines[number % lines.size()] += std::to_string(number) + " ";
    }
  }
  const muster::Object line = muster::ScatterObject(lines, /*src=*/0);

  std::array<double, 2> totals = {};
  auto& [sum, count] = totals;
  std::istringstream numbers{std::string(line.view())};
  for (double number = 0; numbers >> number; ++count) sum += number;
  muster::AllReduce(totals, MUSTER_SUM);

  if (muster::Rank() == 0) {
    std::cout << "The mean of " << count << " numbers is " << sum / count
              << ".\n";
  }
} catch (const muster::Error& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
