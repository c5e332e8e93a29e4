#ifndef TESTS_SIMULATOR_MESSAGE_TEXT_H_
#define TESTS_SIMULATOR_MESSAGE_TEXT_H_

#include <google/protobuf/message_lite.h>

#include <string>

namespace muster::simulator {

// On one line, for a trace.
std::string TextOf(const google::protobuf::MessageLite& message);

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_MESSAGE_TEXT_H_
