// What an owner signs of a job, and which of its signatures a server keeps. The server never has a secret
// key, and checks signatures only so that a mistake shows at once, and not on the devices.
#pragma once

#include "device/protocol/signatures.h"
#include "services/server/core/served_job.h"

namespace redpoll {

/// The keys whose signatures a job or a version keeps: those that expire last.
constexpr size_t kMaxSigningKeys = protocol::kMaxSignatures / 2;

/// The part of a task's offer that the job decides, whichever device gets it. Its paths are left empty, as is
/// what its guarantee says of rounds.
protocol::TaskOffer standing_offer(const JobPackage& package, const Job& job, const LocalTraining& local,
                                   const UploadTerms& terms);

/// The statement to sign for a package with these keys, but for its `expires`.
Result<Tree> job_statement(const JobAssets& assets, const Job& job);

/// The same for a version. `offer` is a `ModelOffer` as JSON has it, and the other two are hashes.
Tree model_statement(std::string_view job, std::string_view program, std::string_view weights,
                     const Tree& offer);

struct Signature {
  std::string line;
  std::string key;      // in hexadecimal
  int64_t expires = 0;  // seconds since the Unix epoch
  Tree statement;       // without that
};

/// Refuses all unless each is a signature by the key that it names. Blank lines are passed over.
Result<std::vector<Signature>> read_signatures(protocol::Subject subject, std::string_view lines);
/// A job's, from a file that `redpoll sign` wrote, as the lines to store.
Result<std::string> read_signature_file(const std::string& path);

/// Refuses one that is not of this statement, and names what differs.
Status check_match(std::span<const Signature> signatures, const Tree& statement);
Status check_not_expired(std::span<const Signature> signatures, Time now);
/// The lines of those that are of this statement: for each key, the one that expires last.
std::string lines_for(std::vector<Signature> signatures, const Tree& statement);

/// For a job that is about to be added.
Status check_new_signatures(const JobPackage& package, Time now);
/// For a job whose file is given again. It takes those of its signatures that are newer than the job's.
Status renew_signatures(const Transaction& transaction, ServedJob& job, const JobDefinition& given);
/// What the job is to keep once its keys are `wanted`, with any that an order brings. It refuses a change
/// that would void a signature.
Result<std::string> signatures_after_change(ServedJob& job, const Job& wanted, std::string_view given,
                                            Time now);

/// A version's; empty if it has none.
std::string signatures_of_version(const JobStore& store, int64_t version);
void put_signatures_of_version(const Transaction& transaction, JobStore& store, int64_t version,
                               const std::string& lines);
/// Whether the job is signed, but this version has no signature that still holds.
bool lacks_signature(ServedJob& job, int64_t version, Time now);

/// For a status: each key, with when its signature expires.
Tree::List view_of_signatures(protocol::Subject subject, std::string_view lines);
/// Such as "2027-04-02 16:00 UTC".
std::string expiry_text(int64_t seconds);

}  // namespace redpoll
