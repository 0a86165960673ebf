import Foundation

/// How a run ended. Unless it is `finished`, another is worth starting after `retryAfter`.
public struct Outcome: Sendable, Equatable {
    /// The job has no more for this device.
    public let finished: Bool
    public internal(set) var retryAfter: Duration
    /// Why it finished or would wait, such as "finished", "round_full" or "offline"; "stopped" if the time was up.
    public internal(set) var reason: String
    /// Its id.
    public let device: String
    /// Those that ended in any way, in this run.
    public let tasks: Int
    public let accepted: Int
    public let declined: Int
    /// What it has spent on private jobs in all its runs. Infinite if that count is lost.
    public let epsilon: Double
    /// The updates that it has counted in those runs.
    public let turns: Int
}

/// A device in a federated job. It has one run at a time. With `heldOut`, it takes evaluation tasks too.
/// To ``fetch()``, it needs no `data`.
public final class Device: Sendable {
    private struct State {
        var isRunning = false
        var listeners: [AsyncStream<Event>.Continuation] = []
        var model: Model?
    }

    let transport: any Transport
    let options: DeviceOptions
    let data: (any DataSource)?
    let heldOut: (any DataSource)?
    private let state = Locked(State())

    public init(
        transport: any Transport, options: DeviceOptions, data: (any DataSource)? = nil,
        heldOut: (any DataSource)? = nil
    ) {
        self.transport = transport
        self.options = options
        self.data = data
        self.heldOut = heldOut
    }

    public convenience init(
        server: URL, options: DeviceOptions, data: (any DataSource)? = nil, heldOut: (any DataSource)? = nil
    ) throws {
        let transport = try URLSessionTransport(server: server, allowPlainHttp: options.allowPlainHttp)
        self.init(transport: transport, options: options, data: data, heldOut: heldOut)
    }

    deinit { endEvents() }

    /// The job's model as of the latest task, or its final version once a run has seen it finish, with this device's
    /// private layers. It needs `keepsModel`.
    public var model: Model? { state.with { $0.model } }

    /// Those of the current run, or else of the next. The stream ends with that run. Training never waits for a
    /// reader, so one that is 4,096 events behind misses the oldest.
    public func events() -> AsyncStream<Event> {
        AsyncStream(bufferingPolicy: .bufferingNewest(4096)) { listener in state.with { $0.listeners.append(listener) }
        }
    }

    /// Until the job has no more for it. When its task is cancelled, it stops within a step, gives the job's task
    /// back, and throws `CancellationError`.
    @discardableResult
    public func run() async throws -> Outcome { try await drive(once: false, limit: nil) }

    /// For a scheduler that allows so much time. It does as many tasks as it can finish and send, sleeps through
    /// waits, and keeps the end for the last upload. A task that takes too long is given back.
    @discardableResult
    public func run(for limit: Duration) async throws -> Outcome {
        // Sleeping traps on a time that overflows the system's clock.
        try await drive(once: true, limit: min(max(limit, .zero), .year))
    }

    /// Until one task has ended, or there is any cause to wait.
    @discardableResult
    public func runOnce() async throws -> Outcome { try await drive(once: true, limit: nil) }

    func emit(_ event: Event) {
        for listener in state.with({ $0.listeners }) { listener.yield(event) }
    }

    func keep(_ model: Model) { state.with { $0.model = model } }

    private func drive(once: Bool, limit: Duration?) async throws -> Outcome {
        try state.with { state in
            if state.isRunning { throw RedpollError(.invalid, "the device is already running") }
            state.isRunning = true
        }
        defer { endEvents() }
        let wake = limit.map { Wake(length: $0, options: options) }
        let runner = try await offPool { [self] in
            try Runner(options, hasHeldOut: heldOut != nil, once: once, wake: wake, emit: { self.emit($0) })
        }
        // Other threads may hold the object a little longer, and the next run needs the state folder's lock.
        defer { runner.close() }
        let outcome = try await Run(device: self, runner: runner, wake: wake).toEnd()
        if !outcome.finished { try Task.checkCancellation() }
        if outcome.finished, options.keepsModel {
            try await offPool { [self] in if let model = try runner.model() { keep(model) } }
        }
        return outcome
    }

    private func endEvents() {
        let listeners = state.with { state in
            defer { (state.listeners, state.isRunning) = ([], false) }
            return state.listeners
        }
        for listener in listeners { listener.finish() }
    }
}
