#include "launcher/observe/status/printable_reply.h"

#include <gmock/gmock.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "launcher/base/wording.h"
#include "proto/descriptors.h"

namespace muster {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using testing::HasSubstr;

// The fields that lead from a message to one of the strings in it.
using Path = std::vector<const FieldDescriptor*>;

constexpr char kUnsafe[] = "title\x1b]0;x\a";

// Includes `bytes` fields, which could be printed as well.
std::vector<Path> PathsToStrings(const Descriptor& type) {
  std::vector<Path> paths;
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor* field = type.field(i);
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
      paths.push_back({field});
    } else if (field->message_type() != nullptr) {
      for (Path& path : PathsToStrings(*field->message_type())) {
        path.insert(path.begin(), field);
        paths.push_back(path);
      }
    }
  }
  return paths;
}

// Serialises a message that has only `text`, at the end of `path`.
std::string WithOnly(const Path& path, const std::string& text) {
  google::protobuf::DynamicMessageFactory factory;
  const std::unique_ptr<Message> root(
      factory.GetPrototype(path.front()->containing_type())->New());
  Message* message = root.get();
  for (const FieldDescriptor* field : path) {
    const google::protobuf::Reflection& access = *message->GetReflection();
    if (field->message_type() != nullptr) {
      message = field->is_repeated() ? access.AddMessage(message, field)
                                     : access.MutableMessage(message, field);
    } else if (field->is_repeated()) {
      access.AddString(message, field, text);
    } else {
      access.SetString(message, field, text);
    }
  }
  return root->SerializeAsString();
}

std::string NameOf(const Path& path) {
  std::string name = "reply";
  for (const auto* field : path) absl::StrAppend(&name, ".", field->name());
  return name;
}

// MakePrintable names each field, so one that is added to a .proto file could
// be forgotten there.
TEST(MakePrintableTest, CleansEveryStringButTheWorkersOutput) {
  google::protobuf::FileDescriptorSet files;
  ASSERT_TRUE(files.ParseFromString(std::string(proto::DescriptorSet())));
  google::protobuf::DescriptorPool pool;
  for (const auto& file : files.file()) ASSERT_TRUE(pool.BuildFile(file));
  const std::vector<Path> paths =
      PathsToStrings(*pool.FindMessageTypeByName("muster.proto.SteeringReply"));
  ASSERT_FALSE(paths.empty());

  for (const Path& path : paths) {
    const std::string field(path.back()->full_name());
    proto::SteeringReply reply;
    ASSERT_TRUE(reply.ParseFromString(WithOnly(path, kUnsafe)));
    MakePrintable(reply);
    const bool is_output = field == "muster.proto.LogPiece.text";
    EXPECT_THAT(reply.SerializeAsString(),
                HasSubstr(is_output ? kUnsafe : Printable(kUnsafe)))
        << NameOf(path);
  }
}

}  // namespace
}  // namespace muster
