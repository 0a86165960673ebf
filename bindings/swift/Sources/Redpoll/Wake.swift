import Foundation

/// The timetable of ``Device/run(for:)``. The next run may come after a task's deadline, so an update has to be
/// delivered in the run that made it.
final class Wake: Sendable {
    private enum Phase { case asking, working, sending }

    private struct State {
        var phase = Phase.asking
        var askedAt: Duration?
        var idleSince = Duration.zero
        var silences = 0
        var skipped = Duration.zero
        var isOutOfTime = false
    }

    private static let longestPoll = Duration.seconds(30)
    private static let patience = Duration.seconds(10)
    private static let slowestBytesPerSecond = 20_000.0
    private static let giveBackAttempts = 6

    private let length: Duration
    private let start = ContinuousClock.now
    private let taskTime: TaskTime
    private let state = Locked(State())

    init(length: Duration, options: DeviceOptions) {
        self.length = length
        taskTime = TaskTime(options)
    }

    private var elapsed: Duration { .now - start }
    private var workEnd: Duration { length * 0.9 }
    /// The scheduler's clock started a little sooner.
    private var end: Duration { length * 0.98 }
    /// The last three tenths are for retries. A task that needs them too gets its chance at the start.
    private var lastCheckIn: Duration { max(length * 0.1, length * 0.7 - (taskTime.estimate ?? length * 0.2)) }
    private var shortestRetry: Duration { min(.seconds(1), length * 0.01) }

    /// Whether the run must stop, which for an unfinished task is while there is time to give it back. It stays true.
    var isOutOfTime: Bool {
        state.with { state in
            if elapsed >= (state.phase == .working ? workEnd : end) { state.isOutOfTime = true }
            return state.isOutOfTime
        }
    }

    /// By how much waits were cut short. The runner's clock must be ahead by this.
    var skipped: Duration { state.with { $0.skipped } }

    /// Gives the time that is left for it.
    func beginWork() -> Duration {
        state.with { $0.phase = .working }
        return workEnd - elapsed
    }

    func finishWork() { state.with { $0.phase = .sending } }

    func endTask() {
        state.with { state in
            if state.phase != .asking, let askedAt = state.askedAt { taskTime.add(elapsed - askedAt) }
            (state.phase, state.idleSince) = (.asking, elapsed)
        }
    }

    /// How long to sleep when the runner asks for a wait. Nil if nothing could be done after that.
    func pause(for asked: Duration) -> Duration? {
        state.with { state in
            let (span, limit): (Duration, Duration)
            switch state.phase {
            case .asking:
                // A server may say to ask twice a second, which is too often to keep up for minutes.
                (span, limit) = (max(asked, min((elapsed - state.idleSince) / 4, Self.longestPoll)), lastCheckIn)
            case .working: (span, limit) = (asked, workEnd)
            case .sending: (span, limit) = (min(asked, max((end - elapsed) / 2, shortestRetry)), end)
            }
            guard elapsed + span < limit else { return nil }
            state.skipped += max(asked - span, .zero)
            return span
        }
    }

    /// A request that gets no reply is soon given up, since the server counts none twice.
    func send(_ request: Request, by transport: any Transport) async throws -> Response {
        let limit = begin(request)
        let giveUpAt = ContinuousClock.now + limit
        defer { state.with { $0.silences = .now >= giveUpAt ? $0.silences + 1 : 0 } }
        return try await transport.send(request, within: limit)
    }

    /// Tries again while there is time. The next run would resume a task that stayed open, too near its deadline.
    func giveBack(_ request: Request, by transport: any Transport, patience: Duration) async throws -> Response {
        var limit = patience
        for attempt in 2...Self.giveBackAttempts {
            do {
                return try await transport.sendDespiteCancellation(request, within: limit)
            } catch {
                guard elapsed + shortestRetry < end, (try? await Task.sleep(for: shortestRetry)) != nil else {
                    throw error
                }
                limit = min(patience * attempt, end - elapsed)
            }
        }
        return try await transport.sendDespiteCancellation(request, within: limit)
    }

    /// Gives the time that the request may take.
    private func begin(_ request: Request) -> Duration {
        // Only the transport can tell a slow download from a silent one.
        if request.method == "GET" { return beginWork() }
        return state.with { state in
            if request.method == "PUT" { state.phase = .sending }
            if request.path.hasSuffix("/check-in") { (state.phase, state.askedAt) = (.asking, elapsed) }
            let sending = Duration.seconds(Double(request.body.count) / Self.slowestBytesPerSecond)
            return min(Self.patience * (state.silences + 1) + sending, end - elapsed)
        }
    }
}

/// How long this job's tasks take here, from the check-in to the receipt. It outlasts the process.
private struct TaskTime {
    private let file: URL
    private let label: String
    private let known = Locked<Duration?>(nil)

    init(_ options: DeviceOptions) {
        file = options.stateFolder.appendingPathComponent("task-time.txt")
        label = "\(options.job) "
        guard file.isFileURL, let text = try? String(contentsOf: file, encoding: .utf8), text.hasPrefix(label) else {
            return
        }
        known.with { $0 = UInt32(text.dropFirst(label.count)).map { .milliseconds($0) } }
    }

    var estimate: Duration? { known.with { $0 } }

    /// It falls slowly, since a quick evaluation says little of the next training.
    func add(_ latest: Duration) {
        let updated = max(latest, (estimate ?? .zero) * 0.75)
        known.with { $0 = updated }
        // Without the file, the next run guesses.
        try? Data("\(label)\(updated.wholeMilliseconds)".utf8).write(to: file)
    }
}
