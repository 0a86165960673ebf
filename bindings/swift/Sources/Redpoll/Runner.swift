import CRedpoll
import Foundation

/// A `redpoll_runner`. Its calls may block, and must come one at a time, except for `stop`.
final class Runner: Sendable {
    enum Action {
        /// One with a `timeout` gives a task back.
        case request(Request, timeout: Duration?)
        case work(task: String)
        case token
        case wait(Duration)
        case end
    }

    private let handle: Handle
    private let host: Host
    private let once: Bool

    init(
        _ options: DeviceOptions, hasHeldOut: Bool, once: Bool, wake: Wake?, onlyFetches: Bool = false,
        emit: @escaping @Sendable (Event) -> Void
    ) throws {
        // The time is checked between steps, since a timer's stop could strike an update that is finished.
        let host = Host(mayTrain: { wake?.isOutOfTime != true && options.mayTrain() }, wake: wake, emit: emit)
        self.host = host
        self.once = once
        handle = try Handle(free: redpoll_runner_free) { out in
            try Arena.with { arena in
                var settings = redpoll_runner_options()
                settings.struct_size = MemoryLayout<redpoll_runner_options>.size
                settings.json = arena.copy(text: try options.encoded())
                settings.state_folder = arena.copy(text: try options.stateFolder.filePath())
                settings.only_fetches = onlyFetches ? 1 : 0
                settings.host = arena.copy([host.callbacks])
                settings.data_source = arena.copy([host.dataSource(hasHeldOut: hasHeldOut)])
                if options.freshToken != nil { host.giveTokens(&settings) }
                return try StepHandler.with({ emit(.step($0)) }) { handlers in
                    settings.handlers = handlers
                    return redpoll_runner_create(&settings, &out)
                }
            }
        }
        try keepOutOfBackups(options.stateFolder)
    }

    func stop() { handle.use(redpoll_runner_stop) }

    func close() { handle.close() }

    func next() throws -> Action {
        try handle.use { runner in
            let action = try lend(runner)
            switch Int(action.kind) {
            case REDPOLL_ACTION_REQUEST:
                let request = action.request.pointee
                return .request(
                    Request(request), timeout: request.timeout_ms > 0 ? .milliseconds(request.timeout_ms) : nil)
            case REDPOLL_ACTION_WORK:
                let task = String(cString: action.task)
                return task == "@token" ? .token : .work(task: task)
            case REDPOLL_ACTION_WAIT: return .wait(.milliseconds(action.wait_ms))
            default: return .end
            }
        }
    }

    func deliver(_ result: Result<Response, RedpollError>) throws {
        try handle.use { runner in
            do throws(RedpollError) {
                let response = try result.get()
                let reply = try? lend(runner).response
                // After a fault in one of these, the runner knows of it.
                redpoll_response_set_status(reply, Int32(clamping: response.status))
                for (name, value) in response.headers { redpoll_response_add_header(reply, name, value) }
                _ = response.body.withUnsafeBytes { redpoll_response_append(reply, $0.baseAddress, $0.count) }
                if let cut = response.cut { throw RedpollError(.io, cut) }
            } catch {
                return try check(redpoll_runner_deliver(runner, error.kind.rawValue, error.message))
            }
            try check(redpoll_runner_deliver(runner, Int32(REDPOLL_OK), nil))
        }
    }

    func give(token: Result<String, RedpollError>) throws {
        host.token.with { $0 = token }
        try handle.use { try check(redpoll_runner_work($0)) }
    }

    func work(on examples: Result<Examples?, RedpollError>) throws {
        host.examples.with { $0 = examples }
        defer { host.examples.with { $0 = .success(nil) } }
        try handle.use { try check(redpoll_runner_work($0)) }
    }

    /// Nil before the first task.
    func model() throws -> Model? {
        do {
            return try Model { out in handle.use { redpoll_runner_model($0, &out) } }
        } catch let error as RedpollError where error.kind == .notFound {
            return nil
        }
    }

    /// Which model ``model()`` gives, if any.
    func modelVersion() -> (number: Int, jobId: String)? {
        handle.use { runner in
            guard let now = redpoll_runner_outcome(runner)?.pointee, now.model_version >= 0 else { return nil }
            return (Int(now.model_version), String(cString: now.model_job_id))
        }
    }

    /// It throws if the run has failed.
    func outcome() throws -> Outcome {
        try handle.use { runner in
            guard let now = redpoll_runner_outcome(runner)?.pointee else {
                throw RedpollError(status: Int32(REDPOLL_INTERNAL), message: redpoll_last_error())
            }
            if now.ending == REDPOLL_FAILED { throw RedpollError(status: now.error, message: now.message) }
            return Outcome(
                finished: now.ending == REDPOLL_FINISHED, retryAfter: .milliseconds(now.retry_after_ms),
                reason: String(cString: now.reason), device: String(cString: now.device), tasks: Int(now.tasks),
                accepted: Int(now.accepted), declined: Int(now.declined), epsilon: now.epsilon, turns: Int(now.turns))
        }
    }

    private func lend(_ runner: OpaquePointer?) throws -> redpoll_action {
        var action: UnsafePointer<redpoll_action>?
        try check(once ? redpoll_runner_next_once(runner, &action) : redpoll_runner_next(runner, &action))
        return action!.pointee
    }
}

/// What the runner calls back, within its own calls.
private final class Host: Sendable {
    /// For the work that is due.
    let examples = Locked<Result<Examples?, RedpollError>>(.success(nil))
    let token = Locked<Result<String, RedpollError>>(.success(""))
    private let mayTrain: @Sendable () -> Bool
    private let wake: Wake?
    private let emit: @Sendable (Event) -> Void

    init(mayTrain: @escaping @Sendable () -> Bool, wake: Wake?, emit: @escaping @Sendable (Event) -> Void) {
        self.mayTrain = mayTrain
        self.wake = wake
        self.emit = emit
    }

    var callbacks: redpoll_host {
        var host = redpoll_host()
        host.struct_size = MemoryLayout<redpoll_host>.size
        host.user = Unmanaged.passUnretained(self).toOpaque()
        host.may_train = { Host.at($0).mayTrain() }
        host.now_ms = {
            Int64(Date().timeIntervalSince1970 * 1000) + (Host.at($0).wake?.skipped.wholeMilliseconds ?? 0)
        }
        host.log = { Host.at($0).emit(.log(Event.Severity(rawValue: $1) ?? .error, String(cString: $2!))) }
        return host
    }

    func giveTokens(_ settings: inout redpoll_runner_options) {
        settings.token_user = Unmanaged.passUnretained(self).toOpaque()
        settings.fresh_token = { user, out in
            switch Host.at(user).token.with({ $0 }) {
            case .success(let token): return redpoll_bytes_append(out, token, token.utf8.count)
            case .failure(let error): return redpoll_fail(error.kind.rawValue, error.message)
            }
        }
    }

    func dataSource(hasHeldOut: Bool) -> redpoll_data_source {
        var source = redpoll_data_source()
        source.struct_size = MemoryLayout<redpoll_data_source>.size
        source.user = Unmanaged.passUnretained(self).toOpaque()
        source.has_held_out = hasHeldOut ? 1 : 0
        source.get_dataset = { user, _, context, out in
            do {
                try Host.at(user).dataset(in: context, out: out)
                return Int32(REDPOLL_OK)
            } catch let error as RedpollError where error.kind == .notFound {
                return Int32(REDPOLL_OK)  // a store has none for this model
            } catch {
                return redpoll_fail(((error as? RedpollError)?.kind ?? .internal).rawValue, "\(error)")
            }
        }
        return source
    }

    private static func at(_ user: UnsafeMutableRawPointer?) -> Host {
        Unmanaged<Host>.fromOpaque(user!).takeUnretainedValue()
    }

    private func dataset(in context: OpaquePointer?, out: UnsafeMutablePointer<OpaquePointer?>?) throws {
        guard let given = try examples.with({ $0 }).get(), !given.isEmpty else { return }
        let model = try Handle(free: redpoll_model_free) { redpoll_context_model(context, &$0) }
        try model.use(given.dataset).use { dataset in
            for warning in list({ redpoll_dataset_warning(dataset, $0) }) {
                emit(.log(.warning, String(cString: warning)))
            }
            try check(redpoll_dataset_share(dataset, out))
        }
    }
}

extension Request {
    fileprivate init(_ request: redpoll_request) {
        let pairs = UnsafeBufferPointer(start: request.headers, count: request.header_count)
        self.init(
            method: String(cString: request.method), path: String(cString: request.path),
            headers: Dictionary(pairs.map { (String(cString: $0.name), String(cString: $0.value)) }) { $1 },
            body: Data(UnsafeRawBufferPointer(start: request.body, count: request.body_size)),
            maxReplyBytes: request.max_reply_bytes, origin: request.origin.map { String(cString: $0) })
    }
}
