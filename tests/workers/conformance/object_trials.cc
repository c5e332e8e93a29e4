#include <string>
#include <string_view>
#include <vector>

#include "tests/workers/conformance/trials.h"

namespace muster::conformance {
namespace {

// Objects at even positions compress well, and the others not at all.
std::string ObjectOf(const Case& c, int position) {
  std::string object(c.object_bytes[position % c.object_bytes.size()], '\0');
  uint64_t noise = position;
  for (size_t i = 0; i < object.size(); ++i) {
    noise = noise * 6364136223846793005 + 1442695040888963407;
    object[i] =
        static_cast<char>(position % 2 == 0 ? i % 251 + position : noise >> 56);
  }
  return object;
}

muster_bytes View(const std::string& object) {
  return {object.data(), object.size()};
}

// Also releases `result`.
void ExpectObject(muster_bytes& result, const Case& c, int position) {
  const std::string_view got(static_cast<const char*>(result.data),
                             result.size);
  EXPECT_TRUE(got == ObjectOf(c, position))
      << "object " << position << ", of " << got.size() << " bytes, is wrong";
  muster_bytes_free(&result);
}

}  // namespace

void TryScatterObject(const Case& c) {
  SCOPED_TRACE(c);
  std::vector<std::string> objects;
  for (int i = 0; c.on_root() && i < c.team.size(); ++i) {
    objects.push_back(ObjectOf(c, i));
  }
  muster_bytes result = {};
  c.Run([&](const muster_options* options) {
    std::vector<muster_bytes> views;
    for (const std::string& object : objects) views.push_back(View(object));
    return muster_scatter_object(c.team.group, views.data(), views.size(),
                                 &result, c.root_rank(), Memory(), options);
  });
  ExpectObject(result, c, c.team.position());
}

void TryBroadcastObject(const Case& c) {
  SCOPED_TRACE(c);
  const std::string object = c.on_root() ? ObjectOf(c, c.root) : "ignored";
  muster_bytes result = {};
  c.Run([&](const muster_options* options) {
    const muster_bytes view = View(object);
    return muster_broadcast_object(c.team.group, &view, &result, c.root_rank(),
                                   Memory(), options);
  });
  ExpectObject(result, c, c.root);
}

void TryGatherObject(const Case& c) {
  SCOPED_TRACE(c);
  const std::string object = ObjectOf(c, c.team.position());
  std::vector<muster_bytes> results(c.on_root() ? c.team.size() : 0);
  c.Run([&](const muster_options* options) {
    const muster_bytes view = View(object);
    return muster_gather_object(c.team.group, &view, results.data(),
                                results.size(), c.root_rank(), Memory(),
                                options);
  });
  for (int i = 0; i < std::ssize(results); ++i) ExpectObject(results[i], c, i);
}

void TryAllGatherObject(const Case& c) {
  SCOPED_TRACE(c);
  const std::string object = ObjectOf(c, c.team.position());
  std::vector<muster_bytes> results(c.team.size());
  c.Run([&](const muster_options* options) {
    const muster_bytes view = View(object);
    return muster_all_gather_object(c.team.group, &view, results.data(),
                                    results.size(), Memory(), options);
  });
  for (int i = 0; i < std::ssize(results); ++i) ExpectObject(results[i], c, i);
}

void TryObjects(const Case& c) {
  TryScatterObject(c);
  TryBroadcastObject(c);
  TryGatherObject(c);
  TryAllGatherObject(c);
}

}  // namespace muster::conformance
