// Data-parallel training of a linear model. Each rank takes its share of the
// samples, and the ranks add up their gradients at every step.
//
//   muster run --nproc-per-node 4 --no-python ./train
#include <array>
#include <cstdio>
#include <random>
#include <vector>

#include "muster/muster.hpp"

namespace {

using Vector = std::array<double, 3>;

constexpr Vector kTruth = {2.0, -3.0, 0.5};
constexpr int kSamples = 1000;
constexpr int kSteps = 200;
constexpr double kLearningRate = 0.5;

struct Sample {
  Vector features;
  double label;
};

double Predict(const Vector& weights, const Vector& features) {
  double sum = 0;
  for (size_t i = 0; i < weights.size(); ++i) sum += weights[i] * features[i];
  return sum;
}

std::vector<Sample> LoadShare(int rank, int ranks) {
  std::vector<Sample> share;
  for (int index = rank; index < kSamples; index += ranks) {
    std::mt19937 random(index);
    Vector features;
    for (double& x : features)
      x = std::uniform_real_distribution(-1.0, 1.0)(random);
    share.push_back({features, Predict(kTruth, features)});
  }
  return share;
}

void Train() {
  const muster::Session session;
  const std::vector<Sample> share =
      LoadShare(muster::Rank(), muster::WorldSize());

  // All ranks start from rank 0's weights.
  Vector weights;
  weights.fill(1.0 + muster::Rank());
  muster::Broadcast(weights, /*src=*/0);

  for (int step = 0; step <= kSteps; ++step) {
    Vector gradient = {};
    double loss = 0;
    for (const auto& [features, label] : share) {
      const double error = Predict(weights, features) - label;
      loss += error * error / kSamples;
      for (size_t i = 0; i < gradient.size(); ++i) {
        gradient[i] += error * features[i] / kSamples;
      }
    }
    muster::Work summing;
    muster::AllReduce(gradient, MUSTER_SUM, {.work = &summing});
    muster::Heartbeat();
    summing.Wait();
    for (size_t i = 0; i < weights.size(); ++i) {
      weights[i] -= kLearningRate * gradient[i];
    }
    if (step % 100 != 0) continue;
    if (const auto total = muster::Reduce(loss, MUSTER_SUM, /*dst=*/0)) {
      std::printf("step %d: loss %.6f\n", step, *total);
    }
  }
  if (muster::Rank() == 0) {
    std::printf("weights %.4f %.4f %.4f\n", weights[0], weights[1], weights[2]);
  }
}

}  // namespace

int main() {
  try {
    Train();
  } catch (const muster::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
