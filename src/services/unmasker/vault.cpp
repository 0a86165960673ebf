#include "services/unmasker/vault.h"

#include <sodium.h>

#include <algorithm>
#include <set>

#include "host/privacy/noise.h"
#include "services/common/secrets.h"

namespace redpoll::unmasker {
namespace {

constexpr const char* kSteps[] = {R"sql(
CREATE TABLE keys (secret TEXT NOT NULL);
-- A mark is a seed's hash.
CREATE TABLE seeds (mark TEXT PRIMARY KEY, binding TEXT NOT NULL, released INTEGER NOT NULL) WITHOUT ROWID;
-- A name is the hash of a release's terms and seeds, and a job that of its terms.
CREATE TABLE releases (
  name TEXT PRIMARY KEY, job TEXT NOT NULL, round INTEGER NOT NULL, fresh_seed TEXT NOT NULL,
  live_before TEXT NOT NULL, live_after TEXT NOT NULL, UNIQUE (job, round)) WITHOUT ROWID;
)sql"};

constexpr Schema kSchema{
    kSteps, 0x52504D4B /* "RPMK" */, "unmasker",
    "Put the files back as they were. An older copy would not know the seeds that were used since, so "
    "otherwise start in a new folder, and give jobs and apps its new key"};

Objection reused(int64_t task) {
  return {"reused_seed", text("the seed of task ", task, " has been used before")};
}

}  // namespace

Result<Vault> Vault::open(const std::string& path, int64_t min_threshold, Access access) {
  Vault vault(RP_TRY(Database::open(path, kSchema, access)), min_threshold);
  std::string stored;
  vault.database_->read("SELECT secret FROM keys", {}, [&](const SqlRow& row) { stored = row.text(0); });
  if (stored.empty() && access != Access::kServe) {
    vault.database_->fail({ErrorKind::kIo, text(path, ": it holds no key. ", kSchema.remedy)});
  } else if (stored.empty()) {
    stored = to_hex(fresh_key());
    vault.database_->lock().write("INSERT INTO keys VALUES (?)", {stored});
  }
  RP_TRY(vault.database_->commit());
  vault.secret_ = RP_TRY(key_from_hex(stored).within(path, ": damaged"));
  RP_CHECK(sodium_init() >= 0 && crypto_scalarmult_base(vault.public_.data(), vault.secret_.data()) == 0);
  return vault;
}

std::optional<Objection> Vault::objection_to(const MaskingTerms& terms) const {
  const Result<Key> key = key_from_hex(terms.unmasker_key);
  if (!key.ok() || *key != public_)
    return Objection{"wrong_key", text("its public key is ", public_key(), ", and not the job's")};
  if (terms.threshold >= min_threshold_) return std::nullopt;
  return Objection{"below_threshold", text("it needs a threshold of at least ", min_threshold_,
                                           ", but the job's is ", terms.threshold)};
}

std::variant<Vault::OpenedSeed, Objection> Vault::unseal(const MaskingTerms& terms,
                                                         const SealedSeed& sealed) const {
  std::array<Key, 2> content{};  // the seed and its binding
  const bool opens = sealed.box.size() == kSealedSeedBytes &&
                     crypto_box_seal_open(reinterpret_cast<unsigned char*>(content.data()),
                                          reinterpret_cast<const unsigned char*>(sealed.box.data()),
                                          sealed.box.size(), public_.data(), secret_.data()) == 0;
  // One answer for both, so that nothing is learnt by changing a box.
  if (!opens || content[1] != binding_of(terms, sealed.task))
    return Objection{"foreign_seed", text("the seed of task ", sealed.task,
                                          " is damaged, or was sealed for another job, task or terms")};
  return OpenedSeed{
      .seed = content[0], .binding = content[1], .hash = sha256_hex(std::as_bytes(std::span(content[0])))};
}

bool Vault::is_used_elsewhere(const OpenedSeed& opened) {
  return database_->read_integer("SELECT 1 FROM seeds WHERE mark = ? AND (released OR binding != ?)",
                                 {opened.hash, to_hex(opened.binding)}) != 0;
}

Result<std::vector<std::optional<Objection>>> Vault::check(const SeedRequest& request) {
  std::vector<std::optional<Objection>> verdicts;
  for (const SealedSeed& sealed : request.seeds) {
    const std::variant<OpenedSeed, Objection> outcome = unseal(request.terms, sealed);
    const auto* opened = std::get_if<OpenedSeed>(&outcome);
    if (opened == nullptr) {
      verdicts.emplace_back(std::get<Objection>(outcome));
    } else if (is_used_elsewhere(*opened)) {
      verdicts.emplace_back(reused(sealed.task));
    } else {
      database_->lock().write("INSERT OR IGNORE INTO seeds VALUES (?, ?, 0)",
                              {opened->hash, to_hex(opened->binding)});
      verdicts.emplace_back();
    }
  }
  RP_TRY(database_->commit());
  return verdicts;
}

std::optional<Vault::NoiseState> Vault::earlier_release(const std::string& name) {
  std::optional<NoiseState> noise;
  database_->read("SELECT round, fresh_seed, live_before FROM releases WHERE name = ? AND fresh_seed != ''",
                  {name}, [&](const SqlRow& row) {
                    noise = {.round = row.integer(0),
                             .fresh_seed = std::string(row.text(1)),
                             .live_seeds = std::string(row.text(2))};
                  });
  return noise;
}

// The vault counts a job's rounds itself, so a server cannot make it use the noise of one tree node twice.
Vault::NoiseState Vault::next_noise(const std::string& job) {
  NoiseState noise{.fresh_seed = to_hex(fresh_key())};
  database_->read("SELECT round, live_after FROM releases WHERE job = ? ORDER BY round DESC LIMIT 1", {job},
                  [&](const SqlRow& row) {
                    noise.round = row.integer(0) + 1;
                    noise.live_seeds = row.text(1);
                  });
  return noise;
}

Result<Vault::Release> Vault::release(SeedRequest request) {
  const MaskingTerms& terms = request.terms;
  if (std::optional<Objection> objection = objection_to(terms)) return Release(*objection);
  if (std::ssize(request.seeds) < terms.threshold)
    return Release(Objection{"below_threshold", text("a sum needs ", terms.threshold, " tasks, but this has ",
                                                     request.seeds.size())});
  std::ranges::sort(request.seeds, {}, &SealedSeed::task);
  const std::string job = to_hex(binding_of(terms, -1));
  std::string listing = job;
  std::vector<OpenedSeed> seeds;
  std::set<std::string> seen;
  for (const SealedSeed& sealed : request.seeds) {
    std::variant<OpenedSeed, Objection> outcome = unseal(terms, sealed);
    if (const auto* objection = std::get_if<Objection>(&outcome)) return Release(*objection);
    const OpenedSeed& opened = seeds.emplace_back(std::get<OpenedSeed>(std::move(outcome)));
    if (!seen.insert(opened.hash).second || !seen.insert(text(sealed.task)).second)
      return Release(reused(sealed.task));
    listing += text(" ", sealed.task, " ", opened.hash);
  }

  // A server that lost the answer may repeat a release, which this hash identifies.
  const std::string name = sha256_hex(bytes_of(listing));
  const std::optional<NoiseState> earlier = earlier_release(name);
  for (size_t i = 0; i < seeds.size() && !earlier; ++i) {
    if (!is_used_elsewhere(seeds[i])) continue;
    RP_TRY(database_->commit());
    return Release(reused(request.seeds[i].task));
  }
  const NoiseState noise = earlier ? *earlier : next_noise(job);
  std::vector<int64_t> sum(static_cast<size_t>(terms.narrow + terms.wide));
  std::string live_after = noise.live_seeds;
  const Result<Key> fresh_seed = key_from_hex(noise.fresh_seed).within("the stored state is damaged");
  if (!fresh_seed.ok()) database_->fail(fresh_seed.error());
  // The noise is as likely to be negative, so it does not matter that the server subtracts it.
  if (terms.deviation > 0 && fresh_seed.ok())
    add_round_noise(std::span(sum).first(static_cast<size_t>(terms.narrow)), terms.deviation,
                    terms.tree_height, noise.round, *fresh_seed, live_after);
  for (const OpenedSeed& opened : seeds) add_mask(sum, terms, opened.seed);
  // Reduce to the ring, since the bits above it would leak something of the noise.
  const uint64_t ring = ~uint64_t{0} >> static_cast<unsigned>(64 - terms.ring_bits);
  for (int64_t& number : std::span(sum).first(static_cast<size_t>(terms.narrow)))
    number = static_cast<int64_t>(static_cast<uint64_t>(number) & ring);
  if (!earlier) {
    const Transaction transaction = database_->lock();
    for (const OpenedSeed& opened : seeds)
      transaction.write("INSERT OR REPLACE INTO seeds VALUES (?, ?, 1)",
                        {opened.hash, to_hex(opened.binding)});
    transaction.write("INSERT INTO releases VALUES (?, ?, ?, ?, ?, ?)",
                      {name, job, noise.round, noise.fresh_seed, noise.live_seeds, live_after});
    // Forget earlier rounds' noise. The server has stored those rounds, or it would not ask for this one.
    if (terms.deviation > 0) {
      transaction.write(
          "UPDATE releases SET fresh_seed = '', live_before = '', live_after = ''"
          " WHERE job = ? AND round < ? AND fresh_seed != ''",
          {job, noise.round});
    }
    database_->wipe_history();
  }
  RP_TRY(database_->commit());
  return Release(std::move(sum));
}

}  // namespace redpoll::unmasker
