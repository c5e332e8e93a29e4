#ifndef LAUNCHER_SECURITY_IDENTITY_H_
#define LAUNCHER_SECURITY_IDENTITY_H_

#include <string>

#include "absl/status/statusor.h"

namespace muster {

// The TLS key and certificate that follow from a secret. Every holder of the
// secret derives the same, shows it to its peer, and trusts no other.
struct Identity {
  // The name in every certificate.
  static constexpr char kName[] = "muster";

  static absl::StatusOr<Identity> Derive(const std::string& token);

  // Both in PEM. Only the key is secret.
  std::string key;
  std::string certificate;
};

// For TLS servers that are made from now on. No node resumes a session, and
// each ticket for one would cost a master another parse of the certificate.
void SendNoSessionTickets();

}  // namespace muster

#endif  // LAUNCHER_SECURITY_IDENTITY_H_
