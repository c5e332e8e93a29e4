// Each generated file of protobuf parses its own descriptor before main, though
// few runs use reflection. The linker's --wrap puts this in that step's place.
// protobuf takes the step anyway at the first reflection on a file's message.
//
// So a type cannot be looked up by name before that, and two threads must not
// begin to reflect at once. The launcher reflects only on its loop.

namespace muster {

void SkipDescriptors() asm(
    "__wrap__ZN6google8protobuf8internal20AddDescriptorsRunnerC1EPKNS1_"
    "15DescriptorTableE");

void SkipDescriptors() {}

}  // namespace muster
