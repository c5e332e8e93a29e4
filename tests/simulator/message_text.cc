#include "tests/simulator/message_text.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>

#include <memory>

#include "proto/descriptors.h"

namespace muster::simulator {

namespace protobuf = google::protobuf;

// The product's messages are lite, and cannot print themselves.
std::string TextOf(const protobuf::MessageLite& message) {
  static const protobuf::DescriptorPool& pool = *[] {
    auto* built = new protobuf::DescriptorPool;
    protobuf::FileDescriptorSet files;
    files.ParseFromString(std::string(proto::DescriptorSet()));
    for (const auto& file : files.file()) built->BuildFile(file);
    return built;
  }();
  static auto& factory = *new protobuf::DynamicMessageFactory;
  const std::unique_ptr<protobuf::Message> copy(
      factory.GetPrototype(pool.FindMessageTypeByName(message.GetTypeName()))
          ->New());
  copy->ParseFromString(message.SerializeAsString());
  return copy->ShortDebugString();
}

}  // namespace muster::simulator
