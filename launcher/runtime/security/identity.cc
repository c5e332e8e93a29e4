// HKDF turns the secret into an Ed25519 key, which signs its own certificate.
// Such signatures are deterministic, so all nodes get the same bytes.
#include "launcher/runtime/security/identity.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <array>
#include <memory>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "launcher/runtime/security/owned.h"

namespace muster {
namespace {

using PrivateKey = Owned<EVP_PKEY, EVP_PKEY_free>;
using Certificate = Owned<X509, X509_free>;

// Nodes of all versions must agree on these.
constexpr std::string_view kKeyPurpose = "muster TLS key 1";
constexpr std::string_view kPasswordPurpose = "muster password 1";

const unsigned char* Unsigned(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

// Empty on failure.
std::string DeriveKey(const std::string& token, std::string_view purpose) {
  const Owned<EVP_PKEY_CTX, EVP_PKEY_CTX_free> owner(
      EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, nullptr));
  EVP_PKEY_CTX* hkdf = owner.get();
  std::array<unsigned char, 32> seed{};
  size_t size = seed.size();
  if (hkdf == nullptr || EVP_PKEY_derive_init(hkdf) <= 0 ||
      EVP_PKEY_CTX_set_hkdf_md(hkdf, EVP_sha256()) <= 0 ||
      EVP_PKEY_CTX_set1_hkdf_key(hkdf, Unsigned(token),
                                 static_cast<int>(token.size())) <= 0 ||
      EVP_PKEY_CTX_add1_hkdf_info(hkdf, Unsigned(purpose),
                                  static_cast<int>(purpose.size())) <= 0 ||
      EVP_PKEY_derive(hkdf, seed.data(), &size) <= 0) {
    return "";
  }
  return {seed.begin(), seed.end()};
}

// It is valid at all times, so that no node's clock matters.
Certificate SelfSign(EVP_PKEY* key) {
  Certificate owner(X509_new());
  X509* cert = owner.get();
  if (cert == nullptr || key == nullptr) return nullptr;
  X509_NAME* name = X509_get_subject_name(cert);
  const bool made =
      X509_set_version(cert, X509_VERSION_3) == 1 &&
      ASN1_INTEGER_set(X509_get_serialNumber(cert), 1) == 1 &&
      ASN1_TIME_set_string(X509_getm_notBefore(cert), "700101000000Z") == 1 &&
      ASN1_TIME_set_string(X509_getm_notAfter(cert), "99991231235959Z") == 1 &&
      X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC,
                                 Unsigned(Identity::kName), -1, -1, 0) == 1 &&
      X509_set_issuer_name(cert, name) == 1 &&
      X509_set_pubkey(cert, key) == 1 && X509_sign(cert, key, nullptr) > 0;
  return made ? std::move(owner) : nullptr;
}

// Empty if `write` fails.
template <typename Write>
std::string ToPem(Write write) {
  const Owned<BIO, BIO_free> memory(BIO_new(BIO_s_mem()));
  if (memory == nullptr || write(memory.get()) != 1) return "";
  char* data = nullptr;
  const auto size = BIO_get_mem_data(memory.get(), &data);
  return {data, static_cast<size_t>(size)};
}

}  // namespace

bool Identity::IsPassword(std::string_view shown) const {
  return shown.size() == password.size() &&
         CRYPTO_memcmp(shown.data(), password.data(), shown.size()) == 0;
}

absl::StatusOr<Identity> Identity::Derive(const std::string& token) {
  const std::string seed = DeriveKey(token, kKeyPurpose);
  const PrivateKey key(EVP_PKEY_new_raw_private_key(
      EVP_PKEY_ED25519, nullptr, Unsigned(seed), seed.size()));
  Identity identity;
  identity.password =
      absl::BytesToHexString(DeriveKey(token, kPasswordPurpose));
  if (const Certificate certificate = SelfSign(key.get())) {
    identity.key = ToPem([&](BIO* out) {
      return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0,
                                      nullptr, nullptr);
    });
    identity.certificate = ToPem(
        [&](BIO* out) { return PEM_write_bio_X509(out, certificate.get()); });
  }
  if (!identity.key.empty() && !identity.certificate.empty() &&
      !identity.password.empty())
    return identity;
  return absl::InternalError(
      absl::StrCat("OpenSSL cannot make a key from the secret (",
                   ERR_error_string(ERR_get_error(), nullptr),
                   "). Check that its configuration allows Ed25519."));
}

}  // namespace muster
