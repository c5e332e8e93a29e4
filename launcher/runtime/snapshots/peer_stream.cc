#include "launcher/runtime/snapshots/peer_stream.h"

#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <cerrno>
#include <string>
#include <utility>

#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/security/owned.h"

namespace muster {
namespace {

absl::Status Broken() {
  return absl::UnavailableError(
      errno == EAGAIN ? "no answer for " + Brief(PeerStream::kTimeout)
      : errno == 0    ? "the connection ended"
                      : ErrorText(errno));
}

Owned<BIO, BIO_free> Reader(const std::string& pem) {
  return Owned<BIO, BIO_free>(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
}

// Null on failure.
Owned<SSL_CTX, SSL_CTX_free> NewContext(PeerStream::Side side,
                                        const Identity& identity) {
  Owned<SSL_CTX, SSL_CTX_free> owner(SSL_CTX_new(TLS_method()));
  SSL_CTX* context = owner.get();
  const Owned<X509, X509_free> certificate(PEM_read_bio_X509(
      Reader(identity.certificate).get(), nullptr, nullptr, nullptr));
  if (context == nullptr || certificate == nullptr ||
      SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1) {
    return nullptr;
  }
  if (side == PeerStream::Side::kClient) {
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
    SSL_CTX_set_default_read_buffer_len(context, size_t{256} << 10);
    SSL_CTX_set_read_ahead(context, 1);
    const bool trusts = X509_STORE_add_cert(SSL_CTX_get_cert_store(context),
                                            certificate.get()) == 1;
    return trusts ? std::move(owner) : nullptr;
  }
  const Owned<EVP_PKEY, EVP_PKEY_free> key(PEM_read_bio_PrivateKey(
      Reader(identity.key).get(), nullptr, nullptr, nullptr));
  const bool serves =
      SSL_CTX_set_num_tickets(context, 0) == 1 &&
      SSL_CTX_use_certificate(context, certificate.get()) == 1 &&
      SSL_CTX_use_PrivateKey(context, key.get()) == 1;
  return serves ? std::move(owner) : nullptr;
}

}  // namespace

std::shared_ptr<const PeerCredentials> PeerCredentials::From(
    const std::optional<Identity>& identity) {
  if (!identity) return nullptr;
  return std::make_shared<PeerCredentials>(PeerCredentials{
      *identity, NewContext(PeerStream::Side::kClient, *identity),
      NewContext(PeerStream::Side::kServer, *identity)});
}

void PeerStream::FreeTls::operator()(ssl_st* tls) const { SSL_free(tls); }

absl::StatusOr<PeerStream> PeerStream::Open(
    UniqueFd socket, Side side, const PeerCredentials* credentials) {
  const int fd = socket.get();
  const timeval limit = absl::ToTimeval(kTimeout);
  fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) & ~O_NONBLOCK);
  setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  PeerStream stream(std::move(socket));
  if (credentials != nullptr)
    RETURN_IF_ERROR(stream.Secure(side, *credentials));
  return stream;
}

absl::Status PeerStream::Secure(Side side, const PeerCredentials& credentials) {
  const Identity& identity = credentials.identity;
  const auto& context =
      side == Side::kClient ? credentials.client : credentials.server;
  tls_.reset(context != nullptr ? SSL_new(context.get()) : nullptr);
  if (tls_ == nullptr || SSL_set_fd(tls_.get(), socket_.get()) != 1 ||
      (side == Side::kClient ? SSL_connect : SSL_accept)(tls_.get()) != 1) {
    return absl::UnavailableError("the TLS handshake failed");
  }
  if (side == Side::kClient) return Write(identity.password);
  std::string shown(identity.password.size(), '\0');
  RETURN_IF_ERROR(Read(shown));
  return identity.IsPassword(shown) ? absl::OkStatus()
                                    : absl::PermissionDeniedError("");
}

absl::Status PeerStream::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    errno = 0;
    const ssize_t sent =
        tls_ != nullptr
            ? SSL_write(tls_.get(), bytes.data(),
                        static_cast<int>(bytes.size()))
            : send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent <= 0 && errno != EINTR) return Broken();
    if (sent > 0) bytes.remove_prefix(sent);
  }
  return absl::OkStatus();
}

absl::Status PeerStream::Read(std::span<char> bytes) {
  while (!bytes.empty()) {
    errno = 0;
    const ssize_t got =
        tls_ != nullptr
            ? SSL_read(tls_.get(), bytes.data(), static_cast<int>(bytes.size()))
            : recv(socket_.get(), bytes.data(), bytes.size(), 0);
    if (got <= 0 && errno != EINTR) return Broken();
    if (got > 0) bytes = bytes.subspan(got);
  }
  return absl::OkStatus();
}

}  // namespace muster
