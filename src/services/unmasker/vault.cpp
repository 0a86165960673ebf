#include "services/unmasker/vault.h"

#include <sodium.h>

#include <algorithm>
#include <new>
#include <set>

#include "host/privacy/noise.h"
#include "services/common/secrets.h"
#include "services/unmasker/stored_noise.h"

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
)sql",
                                  R"sql(
-- See stored_noise.h. `first` is the index of a part's first number.
CREATE TABLE noise (
  job TEXT NOT NULL, kind INTEGER NOT NULL, first INTEGER NOT NULL, round INTEGER NOT NULL,
  crc32 INTEGER NOT NULL, bytes BLOB NOT NULL, PRIMARY KEY (job, kind, first));
CREATE TABLE turns (
  job TEXT, pseudonym TEXT, count INTEGER NOT NULL, last_round INTEGER NOT NULL,
  PRIMARY KEY (job, pseudonym)) WITHOUT ROWID;
)sql"};

constexpr Schema kSchema{
    kSteps, 0x52504D4B /* "RPMK" */, "unmasker",
    "Put the files back as they were. An older copy would not know the seeds that were used since, so "
    "otherwise start in a new folder, and give jobs and apps its new key"};

Objection reused(int64_t task) {
  return {"reused_seed", text("the seed of task ", task, " has been used before")};
}

Objection over_limit(int64_t task, Participation limits) {
  return {"over_limit", text("the device of task ", task, " may be in at most ", limits.max_rounds,
                             " sums, at least ", limits.separation, " apart")};
}

std::optional<Objection> objection_to_noise(const MaskingTerms& terms, double least) {
  const auto too_little = [least](const auto&... why) {
    return Objection{"too_little_noise",
                     text("it insists on a noise multiplier of ", least, " for one turn, but ", why...)};
  };
  if (terms.deviation == 0 || terms.wide > 0)
    return too_little("the job does not have it add noise; give the job [privacy], with masking.adds_noise");
  if (!terms.is_vouched())
    return too_little("an earlier release began the job, whose devices do not vouch for their clip norm");
  const double noise = noise_for_one_turn(terms);
  if (is_enough_noise(noise, least)) return std::nullopt;
  return too_little("the job's is ", static_cast<float>(noise),
                    "; lower privacy.epsilon, or raise privacy.noise_multiplier");
}

// The hash by which the vault knows a job. Other terms are another job, with noise and turns of its own.
std::string job_of(const MaskingTerms& terms) { return to_hex(binding_of(terms, -1)); }

}  // namespace

Result<Vault> Vault::open(const std::string& path, Demands demands, Access access) {
  Vault vault(RP_TRY(Database::open(path, kSchema, access)), demands);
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
  if (terms.threshold < demands_.min_threshold) {
    return Objection{"below_threshold", text("it needs a threshold of at least ", demands_.min_threshold,
                                             ", but the job's is ", terms.threshold)};
  }
  return demands_.min_noise > 0 ? objection_to_noise(terms, demands_.min_noise) : std::nullopt;
}

std::variant<Vault::OpenedSeed, Objection> Vault::unseal(const MaskingTerms& terms,
                                                         const SealedSeed& sealed) const {
  std::array<Key, 2> content{};  // the seed and its binding
  const bool opens = sealed.box.size() == kSealedSeedBytes &&
                     crypto_box_seal_open(reinterpret_cast<unsigned char*>(content.data()),
                                          reinterpret_cast<const unsigned char*>(sealed.box.data()),
                                          sealed.box.size(), public_.data(), secret_.data()) == 0;
  MaskingTerms known = terms;
  known.pseudonym = sealed.pseudonym;
  const bool is_whole = content[1] == binding_of(known, sealed.task);
  // A device of an earlier release seals only the terms that it knows. A server can have a later one do that
  // too, but not one that demands noise, and it could as well have asked any other for none.
  known.sensitivity = 0;
  // One answer for both, so that nothing is learnt by changing a box.
  if (!opens || (!is_whole && content[1] != binding_of(known, sealed.task)))
    return Objection{"foreign_seed", text("the seed of task ", sealed.task,
                                          " is damaged, or was sealed for another job, task or terms")};
  if (!is_whole && demands_.min_noise > 0) {
    return Objection{"old_device", text("the unmasker insists on a least noise, and the device of task ",
                                        sealed.task, " does not vouch for its clip norm; update the app")};
  }
  return OpenedSeed{.seed = content[0],
                    .binding = content[1],
                    .hash = sha256_hex(std::as_bytes(std::span(content[0]))),
                    .device = is_whole ? sealed.pseudonym : ""};
}

std::variant<std::vector<Vault::OpenedSeed>, Objection> Vault::unseal_all(const SeedRequest& request) const {
  std::vector<OpenedSeed> seeds;
  std::set<std::string> seen;
  std::set<std::string> devices;
  for (const SealedSeed& sealed : request.seeds) {
    std::variant<OpenedSeed, Objection> outcome = unseal(request.terms, sealed);
    if (const auto* objection = std::get_if<Objection>(&outcome)) return *objection;
    const OpenedSeed& opened = seeds.emplace_back(std::get<OpenedSeed>(std::move(outcome)));
    if (!seen.insert(opened.hash).second || !seen.insert(text(sealed.task)).second)
      return reused(sealed.task);
    if (!opened.device.empty() && !devices.insert(opened.device).second)
      return over_limit(sealed.task, request.terms.limits);
  }
  return seeds;
}

bool Vault::is_used_elsewhere(const OpenedSeed& opened) {
  return database_->read_integer("SELECT 1 FROM seeds WHERE mark = ? AND (released OR binding != ?)",
                                 {opened.hash, to_hex(opened.binding)}) != 0;
}

std::optional<Objection> Vault::objection_to_use(const OpenedSeed& opened, int64_t task,
                                                 const MaskingTerms& terms, const std::string& job,
                                                 int64_t round) {
  if (is_used_elsewhere(opened)) return reused(task);
  const bool is_over_limit =
      database_->read_integer(
          "SELECT 1 FROM turns WHERE job = ? AND pseudonym = ? AND (count >= ? OR last_round > ?)",
          {job, opened.device, terms.limits.max_rounds, round - terms.limits.separation}) != 0;
  return is_over_limit ? std::optional(over_limit(task, terms.limits)) : std::nullopt;
}

Result<std::vector<std::optional<Objection>>> Vault::check(const SeedRequest& request) {
  const std::string job = job_of(request.terms);
  const int64_t round = next_noise(job).round;  // the earliest that a seed can be in
  std::vector<std::optional<Objection>> verdicts;
  for (const SealedSeed& sealed : request.seeds) {
    const std::variant<OpenedSeed, Objection> outcome = unseal(request.terms, sealed);
    const auto* opened = std::get_if<OpenedSeed>(&outcome);
    if (opened == nullptr) {
      verdicts.emplace_back(std::get<Objection>(outcome));
    } else if (auto objection = objection_to_use(*opened, sealed.task, request.terms, job, round)) {
      verdicts.push_back(std::move(objection));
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

// The vault counts a job's rounds itself, so a server cannot make it use any noise twice.
Vault::NoiseState Vault::next_noise(const std::string& job) {
  NoiseState noise{.fresh_seed = to_hex(fresh_key())};
  database_->read(
      "SELECT round, live_after, fresh_seed FROM releases WHERE job = ? ORDER BY round DESC LIMIT 1", {job},
      [&](const SqlRow& row) {
        noise.round = row.integer(0) + 1;
        noise.live_seeds = row.text(1);
        noise.was_forgotten = row.text(2).empty();
      });
  return noise;
}

std::vector<int64_t> Vault::sum_of(const std::vector<OpenedSeed>& seeds, const MaskingTerms& terms,
                                   const std::string& job, NoiseState& noise) {
  std::vector<int64_t> sum(static_cast<size_t>(terms.narrow + terms.wide));
  const std::span<int64_t> narrow = std::span(sum).first(static_cast<size_t>(terms.narrow));
  const Result<Key> fresh_seed = key_from_hex(noise.fresh_seed).within("the stored state is damaged");
  // The noise is as likely to be negative, so it does not matter that the server subtracts it.
  if (!fresh_seed.ok()) {
    database_->fail(fresh_seed.error());
  } else if (terms.blt.is_on()) {
    StoredNoise(*database_, terms, job, noise.round).add_to(narrow, noise.was_forgotten);
  } else if (terms.deviation > 0) {
    add_round_noise(narrow, terms.deviation, terms.tree_height, noise.round, *fresh_seed, noise.live_seeds);
  }
  for (const OpenedSeed& opened : seeds) add_mask(sum, terms, opened.seed);
  // Reduce to the ring, since the bits above it would leak something of the noise.
  const uint64_t ring = ~uint64_t{0} >> static_cast<unsigned>(64 - terms.ring_bits);
  for (int64_t& number : narrow) number = static_cast<int64_t>(static_cast<uint64_t>(number) & ring);
  return sum;
}

void Vault::record_use(const std::vector<OpenedSeed>& seeds, const std::string& job, int64_t round) {
  const Transaction transaction = database_->lock();
  for (const OpenedSeed& opened : seeds) {
    transaction.write("INSERT OR REPLACE INTO seeds VALUES (?, ?, 1)", {opened.hash, to_hex(opened.binding)});
    if (opened.device.empty()) continue;
    transaction.write(
        "INSERT INTO turns VALUES (?, ?, 1, ?) ON CONFLICT (job, pseudonym)"
        " DO UPDATE SET count = count + 1, last_round = excluded.last_round",
        {job, opened.device, round});
  }
}

Vault::Release Vault::answer(const SeedRequest& request, const std::vector<OpenedSeed>& seeds) {
  const MaskingTerms& terms = request.terms;
  const std::string job = job_of(terms);
  std::string listing = job;
  for (size_t i = 0; i < seeds.size(); ++i) listing += text(" ", request.seeds[i].task, " ", seeds[i].hash);
  // A server that lost the answer may repeat a release, which this hash identifies.
  const std::string name = sha256_hex(bytes_of(listing));
  if (std::optional<NoiseState> earlier = earlier_release(name)) {
    if (!terms.blt.is_on()) return sum_of(seeds, terms, job, *earlier);
    std::vector<int64_t> sum(static_cast<size_t>(terms.narrow + terms.wide));
    StoredNoise(*database_, terms, job, earlier->round).read_answer(sum);
    return sum;
  }
  const NoiseState before = next_noise(job);
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (auto objection = objection_to_use(seeds[i], request.seeds[i].task, terms, job, before.round))
      return *objection;
  }
  NoiseState after = before;
  std::vector<int64_t> sum = sum_of(seeds, terms, job, after);
  if (terms.blt.is_on()) StoredNoise(*database_, terms, job, before.round).keep_answer(sum);
  record_use(seeds, job, before.round);
  const Transaction transaction = database_->lock();
  // A BLT's noise does not come from the fresh seed, which then only marks the release as repeatable.
  transaction.write("INSERT INTO releases VALUES (?, ?, ?, ?, ?, ?)",
                    {name, job, before.round, before.fresh_seed, before.live_seeds, after.live_seeds});
  // Forget earlier rounds' noise. The server has stored those rounds, or it would not ask for this one.
  if (terms.deviation > 0) {
    transaction.write(
        "UPDATE releases SET fresh_seed = '', live_before = '', live_after = ''"
        " WHERE job = ? AND round < ? AND fresh_seed != ''",
        {job, before.round});
  }
  database_->wipe_history();
  return sum;
}

Result<Vault::Release> Vault::release(SeedRequest request) {
  const MaskingTerms& terms = request.terms;
  if (std::optional<Objection> objection = objection_to(terms)) return Release(*objection);
  if (std::ssize(request.seeds) < terms.threshold)
    return Release(Objection{"below_threshold", text("a sum needs ", terms.threshold, " tasks, but this has ",
                                                     request.seeds.size())});
  std::ranges::sort(request.seeds, {}, &SealedSeed::task);
  const std::variant<std::vector<OpenedSeed>, Objection> seeds = unseal_all(request);
  if (const auto* objection = std::get_if<Objection>(&seeds)) return Release(*objection);
  Release outcome;
  try {
    outcome = answer(request, std::get<0>(seeds));
  } catch (const std::bad_alloc&) {
    // The next request must not commit half of the new buffers.
    database_->fail(out_of_memory(), Cause::kMemory);
  }
  RP_TRY(database_->commit());
  return outcome;
}

Status Vault::forget(const MaskingTerms& terms, int64_t rounds) {
  const std::string job = job_of(terms);
  if (!terms.blt.is_on() || next_noise(job).round - 1 > rounds) return database_->commit();
  database_->lock().write("DELETE FROM noise WHERE job = ?", {job});
  database_->lock().write("UPDATE releases SET fresh_seed = '' WHERE job = ? AND fresh_seed != ''", {job});
  database_->wipe_history();
  return database_->commit();
}

}  // namespace redpoll::unmasker
