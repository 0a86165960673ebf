// macOS has the module, but not its scheduler.
#if canImport(BackgroundTasks) && os(iOS)
    import BackgroundTasks
    import Foundation

    /// Runs a device when iOS grants time, on external power and with a network. The app's Info.plist must list the
    /// identifier in `BGTaskSchedulerPermittedIdentifiers`, and `processing` in `UIBackgroundModes`.
    public struct BackgroundTraining: Sendable {
        private let identifier: String

        public init(identifier: String) { self.identifier = identifier }

        /// Call it once, before the app has finished launching. `onEnd` hears how each run ended. Another run is
        /// scheduled unless the job is finished. iOS grants some minutes and does not say how many, and a run keeps
        /// time for its last upload only if `limit` is within them.
        public func register(
            _ device: Device, limit: Duration = .seconds(300),
            onEnd: @escaping @Sendable (Result<Outcome, any Error>) -> Void
        ) throws {
            let isListed = BGTaskScheduler.shared.register(forTaskWithIdentifier: identifier, using: nil) {
                @Sendable launched in
                // A BGTask is not Sendable. Only the task below uses it after this handler.
                nonisolated(unsafe) let granted = launched
                let running = Task { granted.setTaskCompleted(success: await run(device, for: limit, onEnd: onEnd)) }
                granted.expirationHandler = { @Sendable in running.cancel() }
            }
            if !isListed { throw RedpollError(.invalid, "BGTaskSchedulerPermittedIdentifiers lacks \(identifier)") }
        }

        /// Asks for a run, in place of any that is pending.
        public func schedule(after delay: Duration = .zero) throws {
            let request = BGProcessingTaskRequest(identifier: identifier)
            request.requiresExternalPower = true
            request.requiresNetworkConnectivity = true
            request.earliestBeginDate = Date(timeIntervalSinceNow: delay / .seconds(1))
            do {
                try BGTaskScheduler.shared.submit(request)
            } catch {
                throw RedpollError(.unsupported, "iOS refuses the background task: \(error.localizedDescription)")
            }
        }

        public func cancel() { BGTaskScheduler.shared.cancel(taskRequestWithIdentifier: identifier) }

        private func run(
            _ device: Device, for limit: Duration, onEnd: @Sendable (Result<Outcome, any Error>) -> Void
        ) async -> Bool {
            do {
                // First, since iOS may end the process at any moment.
                try schedule(after: .seconds(15 * 60))
                let outcome = try await device.run(for: limit)
                if outcome.finished { cancel() } else { try schedule(after: outcome.retryAfter) }
                onEnd(.success(outcome))
                return true
            } catch {
                onEnd(.failure(error))
                return false
            }
        }
    }
#endif
