// The value that each key of a job had in a run, whether it was given or a default.
#pragma once

#include <string>

#include "host/simulator/setup.h"

namespace redpoll {

/// For details.json: a text for each key that a simulation reads, by names such as "local.epochs". The sizes
/// of the model and the data follow, since a job names neither if they come from Python.
Tree::Table settings_of_run(const Setup& setup);

/// The "settings" of a run's details. What an earlier release did not record is worked out from the keys that
/// were given, with the defaults of the job's format. If those cannot be read, only they are listed.
Tree::Table recover_settings(const std::string& folder, const Tree& summary, const Tree& details);

/// The keys that a run's job gave, by the same names.
Tree::Table given_keys(const Tree& details);

}  // namespace redpoll
