// The descriptors of muster's messages, for tests that need reflection. The
// generated classes have none, as they are built for protobuf's lite runtime.
#ifndef PROTO_DESCRIPTORS_H_
#define PROTO_DESCRIPTORS_H_

#include <string_view>

namespace muster::proto {

// A serialised FileDescriptorSet of all .proto files in this folder, each after
// those that it imports.
std::string_view DescriptorSet();

}  // namespace muster::proto

#endif  // PROTO_DESCRIPTORS_H_
