/// A model that a job has published, joined with the device's private layers.
public struct PublishedModel: Sendable {
    public let model: Model
    public let version: Int
    public let jobId: String
    /// It is another than the one that the device had.
    public let isNew: Bool
    /// Why the fetch failed, so that this is the kept model.
    public let error: RedpollError?
}

extension Device {
    /// The job's published model, or nil if there is none. It does not train, and may be called during a run. If it
    /// fails, it gives the kept model with the cause, and throws only without one.
    public func fetch() async throws -> PublishedModel? { try await published(asksServer: true) }

    /// The published model that was fetched last. It makes no request.
    public func kept() async throws -> PublishedModel? { try await published(asksServer: false) }

    private func published(asksServer: Bool) async throws -> PublishedModel? {
        let runner = try await offPool { [self] in
            try Runner(options, hasHeldOut: false, once: false, wake: nil, onlyFetches: true, emit: { self.emit($0) })
        }
        defer { runner.close() }
        var isNew = false
        var failure: RedpollError?
        do {
            if asksServer { isNew = try await Run(device: self, runner: runner, wake: nil).toEnd().reason == "new" }
        } catch let error as RedpollError {
            failure = error
        }
        try Task.checkCancellation()
        let model = try await offPool { try runner.model() }
        guard let model, let version = runner.modelVersion() else {
            if let failure { throw failure }
            return nil
        }
        return PublishedModel(model: model, version: version.number, jobId: version.jobId, isNew: isNew, error: failure)
    }
}
