// The linker sends three of libsodium's own calls here, so that it can drop what a page need not download.
#include <sodium.h>

#include <array>
#include <cstdlib>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names
extern "C" {

// RFC 7748 defines a public key as X25519 of the secret and 9. libsodium takes a short cut, with a table of
// 30 kB that does not compress. A device makes one key for each masked update.
int __wrap_crypto_scalarmult_curve25519_base(unsigned char* public_key, const unsigned char* secret) {
  constexpr std::array<unsigned char, crypto_scalarmult_curve25519_BYTES> kBasePoint{9};
  return crypto_scalarmult_curve25519(public_key, secret, kBasePoint.data());
}

// Only that short cut calls it.
void __wrap_ge25519_scalarmult_base(void* /*point*/, const unsigned char* /*scalar*/) { std::abort(); }

// `sodium_init` prepares the hashing of passwords, which nothing here does.
int __wrap__crypto_pwhash_argon2_pick_best_implementation() { return 0; }
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
