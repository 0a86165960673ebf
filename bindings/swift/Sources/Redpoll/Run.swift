import Foundation

#if canImport(FoundationNetworking)
    import FoundationNetworking
#endif

/// One run of a device: it does what the runner asks for, one action at a time.
struct Run {
    private struct Progress {
        var tasks = 0
        var thrownBySource: (any Error)?
    }

    let device: Device
    let runner: Runner
    /// For a run with a limit. The runner then comes back after each task and before each wait.
    let wake: Wake?

    /// After a cancellation it goes on until the runner has given its task back, and then returns as usual.
    func toEnd() async throws -> Outcome {
        try await withTaskCancellationHandler {
            if let wake { return try await loop(through: wake) }
            var progress = Progress()
            return try await loop(&progress)
        } onCancel: {
            runner.stop()
        }
    }

    private func loop(through wake: Wake) async throws -> Outcome {
        var progress = Progress()
        while true {
            let last = try await loop(&progress)
            if last.finished { return last }
            let mustStop = wake.isOutOfTime || Task.isCancelled
            if !mustStop, let span = wake.pause(for: last.retryAfter) {
                if last.retryAfter > .zero { device.emit(.waiting(reason: last.reason, duration: span)) }
                try? await Task.sleep(for: span)
                continue
            }
            runner.stop()
            var outcome = try await loop(&progress)
            if !outcome.finished, last.retryAfter > .zero, !mustStop {
                (outcome.reason, outcome.retryAfter) = (last.reason, last.retryAfter)
            }
            return outcome
        }
    }

    private func loop(_ progress: inout Progress) async throws -> Outcome {
        while true {
            if wake?.isOutOfTime == true { runner.stop() }
            let action = try await offPool { try runner.next() }
            let outcome: Outcome
            do {
                outcome = try runner.outcome()
            } catch let error as RedpollError where error.message.contains(Self.sourceThrew.message) {
                throw progress.thrownBySource ?? error
            }
            if outcome.tasks > progress.tasks {
                wake?.endTask()
                device.emit(.taskEnded(tasks: outcome.tasks, accepted: outcome.accepted))
            }
            progress.tasks = outcome.tasks

            switch action {
            case .request(let request, let timeout):
                let result = await send(request, timeout: timeout)
                try await offPool { try runner.deliver(result) }
            case .work(let task):
                progress.thrownBySource = try await work(task)
            case .token:
                let token = await freshToken()
                try await offPool { try runner.give(token: token) }
            case .wait(let duration):
                device.emit(.waiting(reason: outcome.reason, duration: duration))
                try? await Task.sleep(for: duration)
            case .end:
                return outcome
            }
        }
    }

    private func freshToken() async -> Result<String, RedpollError> {
        let ask = device.options.freshToken
        do {
            // A run with a limit gives it up as it does a silent server.
            let patience: Duration = .seconds(wake == nil ? 60 : 10)
            return .success(try await cancelled(after: patience) { try await ask?() ?? "" })
        } catch {
            return .failure(RedpollError(error is URLError || error is CancellationError ? .io : .invalid, "\(error)"))
        }
    }

    /// The app's own error could quote an example, so the runner gets this in its place.
    private static let sourceThrew = RedpollError(.invalid, "the data source threw")

    /// Gives what the data source threw, if anything.
    private func work(_ task: String) async throws -> (any Error)? {
        let source = task == "evaluate" ? device.heldOut : device.data
        let examples: Result<Examples?, RedpollError>
        var thrown: (any Error)?
        do {
            if let limit = wake?.beginWork() {
                examples = .success(try await cancelled(after: limit) { try await source?.examples() })
            } else {
                examples = .success(try await source?.examples())
            }
        } catch {
            thrown = error
            let isCut = Task.isCancelled || wake?.isOutOfTime == true
            if isCut { runner.stop() }
            examples = .failure(isCut ? RedpollError(.cancelled, "it was cancelled") : Self.sourceThrew)
        }
        try await offPool {
            try runner.work(on: examples)
            wake?.finishWork()
            if device.options.keepsModel, let model = try runner.model() { device.keep(model) }
        }
        return thrown
    }

    private func send(_ request: Request, timeout: Duration?) async -> Result<Response, RedpollError> {
        let transport = device.transport
        do {
            switch (wake, timeout) {
            case (nil, nil): return .success(try await transport.send(request))
            case (let wake?, nil): return .success(try await wake.send(request, by: transport))
            case (nil, let timeout?):
                return .success(try await transport.sendDespiteCancellation(request, within: timeout))
            case (let wake?, let timeout?):
                return .success(try await wake.giveBack(request, by: transport, patience: timeout))
            }
        } catch {
            let mayPass = error is URLError || error is CancellationError || Task.isCancelled
            if mayPass { return .failure(RedpollError(.io, error.localizedDescription)) }
            return .failure(error as? RedpollError ?? RedpollError(.invalid, "\(error)"))
        }
    }
}

extension Transport {
    func send(_ request: Request, within limit: Duration) async throws -> Response {
        let giveUpAt = ContinuousClock.now + limit
        do {
            return try await cancelled(after: limit) { try await send(request) }
        } catch  where .now >= giveUpAt {
            throw RedpollError(.io, "the server did not reply in time")
        }
    }

    /// For giving a task back: it is made in a task that the run's cancellation does not reach.
    func sendDespiteCancellation(_ request: Request, within limit: Duration) async throws -> Response {
        try await Task { try await send(request, within: limit) }.value
    }
}

/// Runs `body` in a child task, which is cancelled once the time is up, and waits for its end.
func cancelled<Value: Sendable>(
    after limit: Duration, _ body: @escaping @Sendable () async throws -> Value
) async throws -> Value {
    try await withThrowingTaskGroup(of: Value?.self) { group in
        group.addTask(operation: body)
        group.addTask {
            try? await Task.sleep(for: max(limit, .zero))
            return nil
        }
        while let first = try await group.next() {
            group.cancelAll()
            if let first { return first }
        }
        throw CancellationError()
    }
}
